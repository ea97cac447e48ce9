#include "control/dialer.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error_context.hpp"

namespace tutti::control {
namespace {

using net::Handshake;
using net::Purpose;

/// How long a dial that had no descriptor or port waits before it is tried again.
constexpr Duration shortage_pause = std::chrono::milliseconds(100);

}  // namespace

Dialer::Dialer(int rank, const transport::PeerTable& peers, std::unique_ptr<net::Acceptor> acceptor,
               transport::tcp::Sockets& sockets)
    : rank_(rank), peers_(peers), acceptor_(std::move(acceptor)), sockets_(sockets), is_claimed_(peers.size()) {
  sockets_.set_connector(*this);
}

void Dialer::connect(int peer) {
  if (peer > rank_) return owner_->send_connect_request(peer);
  const std::lock_guard lock(mutex_);
  requested_.push_back(peer);
  owner_->wake();
}

void Dialer::dial_requested() {
  std::unique_lock lock(mutex_);
  const std::vector<int> requested = std::exchange(requested_, {});
  lock.unlock();
  for (const int peer : requested) dial_for_data(peer);
}

/// Returns true only the first time for each peer, and never for one that shares memory with this rank.
bool Dialer::claim_data_connection(int peer) {
  if (peer >= std::ssize(is_claimed_)) is_claimed_.resize(peer + 1);
  if (is_claimed_[peer] || peers_[peer].host == peers_[rank_].host) return false;
  is_claimed_[peer] = true;
  return true;
}

void Dialer::dial_for_data(int peer) {
  if (peer < rank_ && claim_data_connection(peer)) dial(peer, Purpose::data, max_tries);
}

void Dialer::dial(int peer, Purpose purpose, int tries) {
  Descriptor socket = net::start_connecting(peers_[peer].address);
  // EADDRNOTAVAIL says that this host has no port left.
  if (const int cause = errno; !socket && (is_shortage(cause) || cause == EADDRNOTAVAIL)) {
    postponed_.push_back({.peer = peer, .purpose = purpose});
    dials_again_at_ = std::min(dials_again_at_, Clock::now() + shortage_pause);
    if (purpose != Purpose::data) return;
    return owner_->on_cannot_connect(
        Error(errc::exhausted, "cannot connect to another rank: " + std::generic_category().message(cause)));
  }
  Dial attempt{.peer = peer,
               .handshake = Handshake::initiate(std::move(socket), acceptor_->credentials(), rank_, purpose),
               .tries_left = tries - 1};
  if (attempt.handshake.advance() != Handshake::Status::pending) return on_dialled(attempt);
  dials_.push_back(std::move(attempt));
}

void Dialer::on_dialled(Dial& ended) {
  const Handshake::Status status = ended.handshake.status();
  const Purpose purpose = ended.handshake.purpose();
  if (status == Handshake::Status::broken && ended.tries_left > 0) return dial(ended.peer, purpose, ended.tries_left);
  if (purpose == Purpose::probe) {
    if (status == Handshake::Status::absent) owner_->on_peer_absent(ended.peer);
  } else if (status == Handshake::Status::done) {
    sockets_.adopt(ended.peer, ended.handshake.take_socket());
  } else {
    disconnect(ended.peer);
  }
}

/// Drops a connection that is not for data, is from a peer that the table lacks, or is that peer's second.
void Dialer::on_accepted(net::AcceptedConnection accepted) {
  if (accepted.purpose != Purpose::data || accepted.rank <= rank_ || accepted.rank >= peers_.size()) return;
  if (claim_data_connection(accepted.rank)) sockets_.adopt(accepted.rank, std::move(accepted.socket));
}

Instant Dialer::watch(std::vector<pollfd>& watched) const {
  for (const Dial& attempt : dials_) watched.push_back(attempt.handshake.watch());
  return std::min(dials_again_at_, acceptor_->watch(watched));
}

void Dialer::serve(std::span<const pollfd> events) {
  const std::span<const pollfd> dial_events = events.first(dials_.size());
  auto next = dials_.begin();
  for (const pollfd& event : dial_events) {
    const auto attempt = next++;
    if (event.revents == 0 || attempt->handshake.advance() == Handshake::Status::pending) continue;
    on_dialled(*attempt);
    dials_.erase(attempt);
  }
  try {
    acceptor_->serve(events.subspan(dial_events.size()));
  } catch (const Error& error) {
    if (code_of(error) != errc::exhausted) throw;
    owner_->on_cannot_connect(error);
  }
  while (acceptor_->has_accepted()) on_accepted(acceptor_->take_accepted());

  if (Clock::now() < dials_again_at_) return;
  dials_again_at_ = never;
  for (const auto& [peer, purpose] : std::exchange(postponed_, {})) {
    if (purpose == Purpose::probe || !owner_->has_link_ended(peer)) dial(peer, purpose, max_tries);
  }
}

}  // namespace tutti::control
