#include "control/dialer.hpp"

#include <algorithm>
#include <cerrno>

#include "base/error_context.hpp"
#include "net/local_socket.hpp"

namespace tutti::control {
namespace {

using net::Handshake;
using net::Purpose;

/// The pause after a failed dial doubles from the first of these to the second, which is also how often a peer is
/// asked.
constexpr Duration shortest_pause = std::chrono::milliseconds(5);
constexpr Duration longest_pause = std::chrono::seconds(1);
/// How long a dial that had no descriptor or port waits before it is tried again.
constexpr Duration shortage_pause = std::chrono::milliseconds(100);
/// The kernel's pauses between tries to connect keep doubling, so a dial starts again after this long.
constexpr Duration longest_connect = std::chrono::seconds(2);
/// How long after its first failure a connection may still be made.
constexpr Duration time_to_heal = std::chrono::seconds(10);

}  // namespace

void Dialer::request(Line line, net::Generation latest, bool has_broken) {
  const std::lock_guard lock(mutex_);
  requests_.push_back({.line = line, .latest = latest, .has_broken = has_broken});
  owner_.wake();
}

void Dialer::want(const Request& request) {
  if (net::is_newer(generations_[request.line], request.latest)) return;
  const Instant fails_at = request.has_broken ? Clock::now() + time_to_heal : never;
  attempts_.try_emplace(request.line, Attempt{.latest = request.latest, .fails_at = fails_at});
}

void Dialer::excuse(Instant now) noexcept {
  for (auto& [line, attempt] : attempts_) attempt.fails_at = std::max(attempt.fails_at, now + time_to_heal);
}

/// Empty, with `errno` set, if it has failed at once.
Descriptor Dialer::connect(int peer) {
  const transport::PeerEntry& entry = peers_[peer];
  if (entry.address) return net::start_connecting(entry.address);
  try {
    return net::connect_locally(entry.local_name);
  } catch (const Error&) {
    errno = EMFILE;
    return {};
  }
}

bool Dialer::start(Line line, Attempt& attempt, Instant now) {
  const bool is_data = line.purpose == Purpose::data;
  const bool asks = line.peer > rank_;
  attempt.starts_at = now + longest_pause;
  if (asks && is_data && owner_.ask_for_data(line.peer, attempt.latest)) return false;
  Descriptor socket = connect(line.peer);
  // EADDRNOTAVAIL says that this host has no port left.
  if (const int cause = errno; !socket && (is_shortage(cause) || cause == EADDRNOTAVAIL)) {
    attempt.starts_at = now + shortage_pause;
    if (!is_data) return false;
    owner_.on_cannot_connect(
        Error(errc::exhausted, "cannot connect to another rank: " + std::generic_category().message(cause)));
    return false;
  }
  if (socket) net::keep_alive(socket, heartbeat_interval_);
  attempt.starts_at = now + longest_connect;
  net::Greeting greeting{.rank = rank_, .purpose = line.purpose, .generation = attempt.latest};
  asks ? void(greeting.purpose = is_data ? Purpose::ask_for_data : Purpose::ask_for_control)
       : void(++greeting.generation);
  attempt.handshake.emplace(Handshake::initiate(std::move(socket), acceptor_->credentials(), greeting));
  return on_handshake(line, attempt, now);
}

bool Dialer::on_handshake(Line line, Attempt& attempt, Instant now) {
  if (!attempt.handshake || attempt.handshake->advance() == Handshake::Status::pending) return false;
  Handshake ended = std::move(*attempt.handshake);
  attempt.handshake.reset();
  if (ended.status() == Handshake::Status::done) {
    attempt.starts_at = now + longest_pause;
    if (line.peer > rank_) return false;
    owner_.on_connected(line, ended.take_stream(), generations_[line] = ended.greeting().generation);
    return true;
  }
  if (ended.status() == Handshake::Status::absent) owner_.on_refused(line);
  attempt.pause = std::clamp(2 * attempt.pause, shortest_pause, longest_pause);
  attempt.starts_at = now + attempt.pause;
  // A link that never was is only a way round other ranks, and its want is no fault.
  if (line.purpose == Purpose::data) attempt.fails_at = std::min(attempt.fails_at, now + time_to_heal);
  return false;
}

bool Dialer::advance(Line line, Attempt& attempt, Instant now) {
  if (owner_.has_ended(line.peer)) return true;
  if (now >= attempt.fails_at && !std::exchange(attempt.is_reported, true)) {
    owner_.on_unreachable(line, peers_[line.peer].address);
    if (line.purpose == Purpose::data) return true;
  }
  if (attempt.is_connecting() && now >= attempt.starts_at) attempt.handshake.reset();
  return !attempt.handshake && now >= attempt.starts_at && start(line, attempt, now);
}

/// Drops a connection that is from a peer which the table lacks, is from the wrong side, or is out of date.
void Dialer::on_accepted(net::AcceptedConnection accepted) {
  const auto [peer, purpose, generation] = accepted.greeting;
  if (peer < 0 || peer == rank_ || peer >= peers_.size()) return;
  const bool is_data = purpose == Purpose::data || purpose == Purpose::ask_for_data;
  const Line line{.peer = peer, .purpose = is_data ? Purpose::data : Purpose::control};
  if (is_data && peers_[peer].host == peers_[rank_].host) return;
  if (peer < rank_) {
    if (purpose != line.purpose) want({.line = line, .latest = generation, .has_broken = false});
    return;
  }
  net::Generation& latest = generations_[line];
  if (purpose != line.purpose || net::is_newer(latest, generation)) return accepted.stream.reset();
  attempts_.erase(line);
  owner_.on_connected(line, std::move(accepted.stream), latest = generation);
}

Instant Dialer::watch(std::vector<pollfd>& watched) const {
  Instant next = never;
  for (const auto& [line, attempt] : attempts_) {
    if (attempt.handshake) watched.push_back(attempt.handshake->watch());
    if (!attempt.handshake || attempt.is_connecting()) next = std::min(next, attempt.starts_at);
    if (!attempt.is_reported) next = std::min(next, attempt.fails_at);
  }
  return std::min(next, acceptor_->watch(watched));
}

void Dialer::serve(std::span<const pollfd> events) {
  const Instant now = Clock::now();
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    auto& [line, attempt] = *next;
    const bool has_event = attempt.handshake && events.front().revents != 0;
    if (attempt.handshake) events = events.subspan(1);
    next = has_event && on_handshake(line, attempt, now) ? attempts_.erase(next) : std::next(next);
  }
  try {
    acceptor_->serve(events);
  } catch (const Error& error) {
    if (code_of(error) != errc::exhausted) throw;
    owner_.on_cannot_connect(error);
  }
  while (acceptor_->has_accepted()) on_accepted(acceptor_->take_accepted());

  std::unique_lock lock(mutex_);
  const std::vector<Request> requests = std::exchange(requests_, {});
  lock.unlock();
  for (const Request& request : requests) want(request);
  for (auto next = attempts_.begin(); next != attempts_.end();) {
    next = advance(next->first, next->second, now) ? attempts_.erase(next) : std::next(next);
  }
}

}  // namespace tutti::control
