#include "control/full_mesh.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"

namespace tutti::control {
namespace {

using bootstrap::Handshake;
using bootstrap::Purpose;

/// A lobby that strangers are flooding may drop a call.
constexpr int max_tries = 4;

constexpr Duration wait_for_descriptors = std::chrono::milliseconds(100);

/// A message is its kind, the length of its text, and that text.
constexpr std::size_t prefix_bytes = 1 + sizeof(std::uint64_t);
constexpr std::size_t reserved_unsent_bytes = 64;

}  // namespace

FullMesh::FullMesh(int rank, bootstrap::Roster& roster, transport::tcp::Sockets* sockets)
    : rank_(rank), peers_(roster.ranks.size()), lobby_(std::move(roster.lobby)), sockets_(sockets) {
  for (std::size_t index = 0; index < peers_.size(); ++index) {
    Peer& peer = peers_[index];
    peer.socket = std::move(roster.ranks[index].socket);
    peer.unsent.reserve(reserved_unsent_bytes);
    peer.address = roster.ranks[index].address;
    peer.is_tcp = static_cast<bool>(bootstrap::Address::local_of(peer.socket));
    peer.has_data_link = roster.hosts[index] == roster.hosts[rank];
  }
  watched_.reserve(1 + peers_.size());
}

void FullMesh::listen(Handlers handlers) {
  handlers_ = std::move(handlers);
  if (peers_.size() > 1) thread_ = start_thread("tutti-control", [this] { run(); });
}

FullMesh::~FullMesh() {
  stopping_ = true;
  doorbell_.ring();
  if (thread_.joinable()) thread_.join();
}

void FullMesh::send(int peer, Kind kind, std::string_view text) {
  const std::lock_guard lock(mutex_);
  Peer& to = peers_[peer];
  if (kind == Kind::severed && to.is_told_severed) return;
  TUTTI_ASSERT(text.size() <= max_notice_bytes);
  const bool is_backed_up = !to.unsent.empty();
  to.unsent.reserve(to.unsent.size() + prefix_bytes + text.size());  // Half a message would break the link.
  to.unsent.append(ByteWriter().value(kind).value<std::uint64_t>(text.size()).bytes()).append(text);
  to.is_told_severed |= kind == Kind::severed;
  if (is_backed_up) return;
  write(to);
  if (!to.unsent.empty()) doorbell_.ring();
}

void FullMesh::connect(int peer) {
  if (peer > rank_) return send(peer, Kind::call_me);
  const std::lock_guard lock(mutex_);
  wanted_.push_back(peer);
  doorbell_.ring();
}

void FullMesh::sever(int peer) { send(peer, Kind::severed); }

void FullMesh::write(Peer& peer) {
  const ssize_t sent = ::send(peer.socket.get(), peer.unsent.data(), peer.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    peer.unsent.erase(0, sent);
  } else if (errno != EAGAIN && errno != EINTR) {
    peer.unsent.clear();  // The reader reports the loss, but will see only an end.
    peer.has_erred = true;
  }
}

void FullMesh::read(int peer) {
  Peer& from = peers_[peer];
  std::array<char, 16384> buffer{};
  const ssize_t received = ::recv(from.socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (received <= 0) return on_link_ended(peer, /*is_orderly=*/received == 0);
  from.unread.append(buffer.data(), received);
  std::string_view rest = from.unread;
  while (rest.size() >= prefix_bytes) {
    ByteReader reader(rest);
    const auto kind = reader.value<Kind>();
    const auto bytes = reader.value<std::uint64_t>();
    if (bytes > max_notice_bytes) {
      from.is_gone = true;
      return report_unreachable(peer);
    }
    if (bytes > rest.size() - prefix_bytes) break;
    on_message(peer, kind, rest.substr(prefix_bytes, bytes));
    rest.remove_prefix(prefix_bytes + bytes);
  }
  from.unread.erase(0, from.unread.size() - rest.size());
}

void FullMesh::on_message(int peer, Kind kind, std::string_view text) {
  if (kind == Kind::notice) return handlers_.on_message(peer, std::string(text));
  if (kind == Kind::call_me) return call_for_data(peer);
  report_unreachable(peer);
}

void FullMesh::report_unreachable(int peer) {
  sever(peer);
  if (!std::exchange(peers_[peer].is_unreachable, true)) handlers_.on_peer_down(peer, PeerFailure::unreachable);
}

/// A rank closes a link only when its world ends. But TCP also gives up on a link, or is reset, while both ends live.
void FullMesh::on_link_ended(int peer, bool is_orderly) {
  Peer& ended = peers_[peer];
  ended.is_gone = true;
  {
    const std::lock_guard lock(mutex_);
    is_orderly &= !ended.has_erred;
  }
  if (is_orderly || !ended.is_tcp) return handlers_.on_peer_down(peer, PeerFailure::dead);
  report_unreachable(peer);
  dial(peer, Purpose::probe, max_tries);
}

void FullMesh::call_for_data(int peer) {
  if (peer < rank_ && !std::exchange(peers_[peer].has_data_link, true)) dial(peer, Purpose::data, max_tries);
}

void FullMesh::dial(int peer, Purpose purpose, int tries) {
  Descriptor socket = start_connecting(peers_[peer].address);
  // EADDRNOTAVAIL says that this host has no port left.
  if (const int cause = errno; !socket && (is_shortage(cause) || cause == EADDRNOTAVAIL)) {
    postponed_.push_back({.peer = peer, .purpose = purpose});
    dials_again_at_ = std::min(dials_again_at_, Clock::now() + wait_for_descriptors);
    if (purpose != Purpose::data) return;
    return handlers_.on_cannot_connect(
        Error(errc::exhausted, "cannot connect to another rank: " + std::generic_category().message(cause)));
  }
  Dial call{.peer = peer,
            .handshake = Handshake::call(std::move(socket), lobby_->credentials(), rank_, purpose),
            .tries_left = tries - 1};
  if (call.handshake.advance() != Handshake::Status::pending) return on_dialled(call);
  dials_.push_back(std::move(call));
}

void FullMesh::on_dialled(Dial& ended) {
  const Handshake::Status status = ended.handshake.status();
  const Purpose purpose = ended.handshake.purpose();
  if (status == Handshake::Status::broken && ended.tries_left > 0) return dial(ended.peer, purpose, ended.tries_left);
  if (purpose == Purpose::probe) {
    if (status == Handshake::Status::absent) handlers_.on_peer_down(ended.peer, PeerFailure::dead);
  } else if (status == Handshake::Status::done) {
    sockets_->adopt(ended.peer, ended.handshake.take_socket());
  } else {
    sever(ended.peer);
  }
}

/// A second connection from one rank, or one for anything but data, is dropped.
void FullMesh::welcome(bootstrap::Visitor visitor) {
  if (visitor.purpose != Purpose::data || visitor.rank <= rank_ || visitor.rank >= std::ssize(peers_)) return;
  if (!std::exchange(peers_[visitor.rank].has_data_link, true)) {
    sockets_->adopt(visitor.rank, std::move(visitor.socket));
  }
}

/// Starts `watched_` with the doorbell and the links, which needs no memory. Returns whether anything is unsent.
bool FullMesh::watch_links() {
  watched_.assign(1, {.fd = doorbell_.fd(), .events = POLLIN, .revents = 0});
  const std::lock_guard lock(mutex_);
  bool has_unsent = false;
  for (const Peer& peer : peers_) {
    const bool writes = !peer.is_gone && !peer.unsent.empty();
    const bool reads = !peer.is_gone && !is_out_of_memory_;
    has_unsent |= writes;
    watched_.push_back({.fd = reads || writes ? peer.socket.get() : -1,
                        .events = static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)),
                        .revents = 0});
  }
  return has_unsent;
}

/// Adds the dials and the lobby. Returns when they should be served even without an event.
Instant FullMesh::watch_connections() {
  if (!lobby_ || is_out_of_memory_) return never;
  for (const Dial& call : dials_) watched_.push_back(call.handshake.watch());
  return std::min(dials_again_at_, lobby_->watch(watched_));
}

void FullMesh::serve_connections(std::span<const pollfd> events) {
  if (!lobby_ || is_out_of_memory_) return;
  const std::span<const pollfd> calls = events.first(dials_.size());
  auto next = dials_.begin();
  for (const pollfd& event : calls) {
    const auto call = next++;
    if (event.revents == 0 || call->handshake.advance() == Handshake::Status::pending) continue;
    on_dialled(*call);
    dials_.erase(call);
  }
  try {
    lobby_->serve(events.subspan(calls.size()));
  } catch (const Error& error) {
    if (code_of(error) != errc::exhausted) throw;
    handlers_.on_cannot_connect(error);
  }
  while (lobby_->has_visitor()) welcome(lobby_->take_visitor());

  if (Clock::now() < dials_again_at_) return;
  dials_again_at_ = never;
  for (const auto& [peer, purpose] : std::exchange(postponed_, {})) {
    if (purpose == Purpose::probe || !peers_[peer].is_gone) dial(peer, purpose, max_tries);
  }
}

void FullMesh::serve_links(std::span<const pollfd> events) {
  for (int peer = 0; peer < std::ssize(peers_); ++peer) {
    const short happened = events[1 + peer].revents;
    if ((happened & ~POLLOUT) != 0 && !is_out_of_memory_) read(peer);
    if ((happened & ~POLLIN) != 0) {
      const std::lock_guard lock(mutex_);
      if (!peers_[peer].unsent.empty()) write(peers_[peer]);
    }
  }
  if (events.front().revents == 0) return;
  std::ignore = doorbell_.drain();
  if (is_out_of_memory_) return;
  std::unique_lock lock(mutex_);
  const std::vector<int> wanted = std::exchange(wanted_, {});
  lock.unlock();
  for (const int peer : wanted) call_for_data(peer);
}

void FullMesh::run() {
  Instant deadline = never;
  while (true) {
    const bool stopping = stopping_;
    if (stopping && deadline == never) deadline = Clock::now() + std::chrono::seconds(1);
    const bool has_unsent = watch_links();
    if (stopping && (!has_unsent || Clock::now() >= deadline)) return;
    try {
      const Instant until = std::min(deadline, watch_connections());
      poll_until(watched_, until);
      // Connections come first, so that one is known before the end of the peer that sent on it.
      serve_connections(std::span(watched_).subspan(1 + peers_.size()));
      serve_links(watched_);
    } catch (const std::exception&) {  // Only a want of memory throws here, be it OpenSSL's.
      is_out_of_memory_ = true;
      handlers_.on_out_of_memory();
    }
  }
}

}  // namespace tutti::control
