#include "control/socket_links.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include "base/bytes.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"

namespace tutti::control {

SocketLinks::SocketLinks(const bootstrap::Job& job, bootstrap::BootstrapResult& bootstrapped,
                         transport::WorldNetwork& network)
    : liveness_(job.liveness), sockets_(network.sockets()), interval_(liveness_.heartbeat_interval) {
  for (int rank = 0; rank < job.size; ++rank) {
    if (net::Stream& link = bootstrapped.ranks[rank].link) attach(find_or_add(rank), std::move(link), 0);
  }
  watched_.reserve(1 + peers_.size());
  if (bootstrapped.acceptor)
    dialer_.emplace(job.rank, network.peers(), std::move(bootstrapped.acceptor), interval_,
                    static_cast<DialerOwner&>(*this));
  if (sockets_ != nullptr) sockets_->set_connector(*this);
  if (dialer_ || !peers_.empty()) thread_ = start_thread("tutti-control", [this] { run(); });
}

void SocketLinks::listen(Handlers handlers) {
  handlers_ = std::move(handlers);
  is_listening_ = true;
  wake();
}

void SocketLinks::stop() noexcept {
  is_stopping_ = true;
  wake();
  if (thread_.joinable()) thread_.join();
  dialer_.reset();  // First, so that a peer whose link is reset finds nothing listening.
  for (auto& [rank, peer] : peers_) peer.stream.close();
}

void SocketLinks::set_alarm(Instant when) {
  const Lock lock(mutex_);
  if (when >= alarm_) return;
  alarm_ = when;
  if (std::this_thread::get_id() != thread_id_) wake();
}

// Sending.

SocketLinks::Peer& SocketLinks::find_or_add(int peer) {
  return peers_.try_emplace(peer, liveness_, Clock::now()).first->second;
}

void SocketLinks::attach(Peer& peer, net::Stream stream, net::Generation generation) const noexcept {
  peer.stream.reset();
  peer.stream = std::move(stream);
  net::keep_alive(peer.stream.socket(), 2 * interval_);  // Heartbeats come first, unless the job is suspended.
  peer.generation = generation;
  peer.is_tcp = static_cast<bool>(net::Address::local_of(peer.stream.socket()));
  peer.was_connected = true;
  peer.has_erred = false;
  peer.event = 0;
  peer.link.on_connected();
}

void SocketLinks::send_frame(int peer, Link::Kind kind, std::string_view text) {
  if (ended_.contains(peer)) return;
  if (dialer_ && !peers_.contains(peer))
    dialer_->request({.peer = peer, .purpose = net::Purpose::control}, 0, /*has_broken=*/false);
  Peer& to = find_or_add(peer);
  const bool is_backed_up = to.link.unsent_bytes() > 0;
  to.link.add(kind, text);
  if (is_backed_up) return;
  write(to);
  if (to.link.unsent_bytes() > 0) wake();
}

/// After an error the stream is still read to its end, as the peer's last messages may be waiting there.
void SocketLinks::write(Peer& peer) noexcept {
  if (!peer.stream || peer.has_erred || peer.link.outgoing().empty()) return;
  const int result = peer.stream.send(peer.link.outgoing());
  peer.link.on_sent(std::max(result, 0));
  peer.has_erred = net::is_broken_pipe(result);
  if (peer.has_erred) ::shutdown(peer.stream.fd(), SHUT_RD);
}

void SocketLinks::send_heartbeat(Peer& peer) const {
  peer.link.add_heartbeat(liveness_.heartbeat_interval);
  write(peer);
}

void SocketLinks::send(int peer, const std::string& message) {
  const Lock lock(mutex_);
  send_frame(peer, Link::Kind::message, message);
}

void SocketLinks::broadcast_to_all(const std::string& message) {
  const Lock lock(mutex_);
  for (const auto& [rank, peer] : peers_) send_frame(rank, Link::Kind::message, message);
}

std::size_t SocketLinks::unsent_bytes(int peer) {
  const Lock lock(mutex_);
  const auto found = peers_.find(peer);
  return found == peers_.end() ? 0 : found->second.link.unsent_bytes();
}

Duration SocketLinks::silence_of(int peer) {
  const Lock lock(mutex_);
  const auto found = peers_.find(peer);
  if (found == peers_.end() || found->second.silence.stage() == Silence::Stage::heard) return {};
  return found->second.silence.length(Clock::now());
}

// Connections.

void SocketLinks::connect(int peer, net::Generation broken) {
  if (dialer_) dialer_->request({.peer = peer, .purpose = net::Purpose::data}, broken, /*has_broken=*/broken != 0);
}

void SocketLinks::disconnect(int peer) {
  const Lock lock(mutex_);
  disconnected_.push_back(peer);
  wake();
}

bool SocketLinks::ask_for_data(int peer, net::Generation broken) {
  const Lock lock(mutex_);
  if (!peers_.contains(peer)) return false;
  send_frame(peer, Link::Kind::ask_for_data, ByteWriter().value(broken).bytes());
  return true;
}

void SocketLinks::on_connected(Line line, net::Stream stream, net::Generation generation) {
  if (line.purpose == net::Purpose::data) {
    net::keep_alive(stream.socket(), interval_);
    sockets_->adopt(line.peer, std::move(stream), generation);
    if (generation != 1) handlers_.on_reconnected();
    return;
  }
  if (has_ended(line.peer)) return stream.reset();
  const Lock lock(mutex_);
  Peer& peer = find_or_add(line.peer);
  attach(peer, std::move(stream), generation);
  send_heartbeat(peer);
}

/// A peer with a link is reported when that ends, so that its messages come first.
void SocketLinks::on_refused(Line line) {
  Lock lock(mutex_);
  const auto found = peers_.find(line.peer);
  const bool was_linked = found != peers_.end() && found->second.was_connected;
  lock.unlock();
  if (was_linked && line.purpose == net::Purpose::data) return;
  report_end(line.peer, was_linked ? PeerFailure::dead : PeerFailure::ended);
}

void SocketLinks::on_unreachable(Line line, const net::Address& address) {
  report_unreachable(line.peer, fmt::format("no connection can be made{}", address ? " to " + address.text() : ""));
}

void SocketLinks::report_unreachable(int rank, std::string_view why) {
  Lock lock(mutex_);
  if (ended_.contains(rank) || (peers_.contains(rank) && peers_.at(rank).is_unreachable)) return;
  send_frame(rank, Link::Kind::disconnect);
  peers_.at(rank).is_unreachable = true;
  lock.unlock();
  handlers_.on_warning(fmt::format("rank {} of the world is unreachable: {}", rank, why));
  handlers_.on_peer_down(rank, PeerFailure::unreachable);
}

void SocketLinks::report_end(int rank, PeerFailure failure) {
  Lock lock(mutex_);
  if (!ended_.insert(rank).second) return;
  lock.unlock();
  handlers_.on_peer_down(rank, failure);
}

// Receiving.

void SocketLinks::read(int rank, Peer& peer) {
  std::array<char, 64 << 10> buffer;
  iovec room{.iov_base = buffer.data(), .iov_len = buffer.size()};
  Lock lock(mutex_);
  do {
    const int result = peer.stream.receive(std::span(&room, 1));
    if (net::would_block(result)) return;
    if (result <= 0) {
      lock.unlock();
      return on_stream_ended(rank, peer, result);
    }
    const Silence before = peer.silence;
    peer.silence.end(Clock::now());
    peer.link.on_received({buffer.data(), static_cast<std::size_t>(result)});
    if (peer.link.owes_acknowledgement()) send_heartbeat(peer);
    if (before.stage() != Silence::Stage::heard) {
      lock.unlock();
      if (events_.on_silence) events_.on_silence();
      if (before.stage() >= Silence::Stage::logged)
        handlers_.on_warning(fmt::format("rank {} of the world is heard again", rank));
      lock.lock();
    }
    while (const std::optional<Link::Frame> frame = peer.link.next_frame()) {
      lock.unlock();
      on_frame(rank, peer, *frame);
      lock.lock();
    }
  } while (peer.stream.holds_input());
}

void SocketLinks::on_frame(int rank, Peer& peer, Link::Frame frame) {
  switch (frame.kind) {
    case Link::Kind::message: return handlers_.on_message(rank, std::string(frame.text));
    case Link::Kind::disconnect: return report_unreachable(rank, "it has given up on this rank");
    case Link::Kind::ask_for_data: {
      const auto broken = ByteReader(frame.text).value<net::Generation>();
      if (dialer_ && sockets_ != nullptr)
        dialer_->request({.peer = rank, .purpose = net::Purpose::data}, broken, /*has_broken=*/false);
      return;
    }
    case Link::Kind::heartbeat: {
      const Lock lock(mutex_);
      interval_ = std::clamp(peer.link.on_heartbeat(frame.text), bootstrap::Liveness::shortest_interval, interval_);
    }
  }
}

void SocketLinks::on_stream_ended(int rank, Peer& peer, int result) {
  Lock lock(mutex_);
  const bool is_death = !peer.is_tcp || (result == 0 && !peer.has_erred);
  peer.stream.reset();
  lock.unlock();
  if (is_death) return report_end(rank, PeerFailure::dead);
  if (result == -EBADMSG) report_unreachable(rank, "its messages were altered on their way");
  if (dialer_) dialer_->request({.peer = rank, .purpose = net::Purpose::control}, peer.generation, /*has_broken=*/true);
}

// The thread.

SocketLinks::Peer* SocketLinks::next_peer(int& rank) {
  const Lock lock(mutex_);
  const auto next = peers_.upper_bound(rank);
  if (next == peers_.end()) return nullptr;
  rank = next->first;
  return &next->second;
}

/// Starts `watched_` with the doorbell and the links. Returns whether anything is unsent.
bool SocketLinks::watch_links(bool is_listening) {
  const Lock lock(mutex_);
  watched_.assign(1, {.fd = doorbell_.fd(), .events = POLLIN, .revents = 0});
  bool has_unsent = false;
  for (auto& [rank, peer] : peers_) {
    const bool writes = peer.stream && !peer.has_erred && !peer.link.outgoing().empty();
    const bool reads = peer.stream && is_listening;
    has_unsent |= writes || (is_listening && peer.link.unsent_bytes() > 0 && !ended_.contains(rank));
    const bool fits = !is_out_of_memory_ || watched_.size() < watched_.capacity();
    peer.event = (reads || writes) && fits ? watched_.size() : 0;
    if (peer.event == 0) continue;
    watched_.push_back({.fd = peer.stream.fd(),
                        .events = static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)),
                        .revents = 0});
    peer.holds_input = reads && peer.stream.holds_input();
    if (peer.holds_input) wake();
  }
  return has_unsent;
}

void SocketLinks::serve_links(bool is_listening) {
  for (int rank = -1; Peer* peer = next_peer(rank);) {
    if (peer->event == 0) continue;
    const short happened = watched_[peer->event].revents;
    try {
      if (is_listening && ((happened & ~POLLOUT) != 0 || peer->holds_input)) read(rank, *peer);
    } catch (const Error& error) {
      if (code_of(error) == errc::exhausted) throw;
      report_unreachable(rank, error.message());
      const Lock lock(mutex_);
      peer->stream.reset();
    }
    const Lock lock(mutex_);
    if ((happened & ~POLLIN) != 0) write(*peer);
  }
}

void SocketLinks::on_silence(int rank, Silence::Stage stage, Duration length) const {
  if (stage == Silence::Stage::suspected && events_.on_silence) events_.on_silence();
  if (stage == Silence::Stage::timed_out) handlers_.on_peer_down(rank, PeerFailure::silent);
  if (stage != Silence::Stage::logged) return;
  handlers_.on_warning(fmt::format("rank {} of the world has been silent for {:.1f} s", rank, seconds_in(length)));
}

/// Sends the heartbeats that are due, and acts on silence. Returns when to do so again.
Instant SocketLinks::keep_time(bool is_listening) {
  const Instant now = Clock::now();
  const bool was_away = std::exchange(last_turn_, now) + (2 * interval_) < now || !is_listening;
  // The ranks of a host beat at the same moments, so that each wakes as seldom as it can.
  const Instant beat = now - (now.time_since_epoch() % interval_);
  const bool beats = std::exchange(last_heartbeat_, beat) != beat;
  Instant next = beat + interval_;
  if (was_away && dialer_) dialer_->excuse(now);
  for (int rank = -1; Peer* peer = next_peer(rank);) {
    if (has_ended(rank)) continue;
    Lock lock(mutex_);
    if (beats && peer->stream && peer->link.unsent_bytes() == 0) send_heartbeat(*peer);
    if (was_away) peer->silence.excuse(now);
    const bool has_advanced = peer->silence.advance(now);
    const Silence silence = peer->silence;
    lock.unlock();
    if (has_advanced) on_silence(rank, silence.stage(), silence.length(now));
    next = std::min(next, silence.due());
  }
  return next;
}

/// Acts on what other threads have asked for. Returns when the next alarm is.
Instant SocketLinks::serve_requests() {
  Lock lock(mutex_);
  const std::vector<int> disconnected = std::exchange(disconnected_, {});
  const bool has_alarm = alarm_ <= Clock::now();
  if (has_alarm) alarm_ = never;
  lock.unlock();
  for (const int rank : disconnected)
    report_unreachable(rank, "its data was altered on its way, or cannot be sent again");
  if (has_alarm) events_.on_alarm();
  lock.lock();
  return alarm_;
}

/// Sleeps until there is something to do, and does it. Returns false if the thread may stop.
bool SocketLinks::take_turn(Instant stops_at) {
  const bool is_listening = is_listening_ && !is_out_of_memory_;
  Instant until = stops_at;
  if (!is_out_of_memory_) until = std::min(until, keep_time(is_listening));
  if (is_listening) until = std::min(until, serve_requests());
  const bool has_unsent = watch_links(is_listening);
  if (stops_at != never) {
    const bool is_finished = !has_unsent && (!is_listening || !events_.may_stop || events_.may_stop());
    if (is_finished || Clock::now() >= stops_at) return false;
  }
  const std::size_t link_events = watched_.size();
  const bool dials = dialer_ && is_listening;
  poll_until(watched_, std::min(until, dials ? dialer_->watch(watched_) : never));
  if (watched_.front().revents != 0) std::ignore = doorbell_.drain();
  if (dialer_ && Clock::now() > last_turn_ + (2 * interval_)) dialer_->excuse(Clock::now());
  // Connections come first, so that one is known before the end of the peer that sent on it.
  if (dials) dialer_->serve(std::span(watched_).subspan(link_events));
  serve_links(is_listening);
  return true;
}

void SocketLinks::run() {
  {
    const Lock lock(mutex_);
    thread_id_ = std::this_thread::get_id();
  }
  for (Instant stops_at = never;;) {
    if (is_stopping_ && stops_at == never) stops_at = Clock::now() + std::chrono::seconds(1);
    try {
      if (!take_turn(stops_at)) return;
    } catch (const std::exception&) {  // Only a want of memory throws here, be it OpenSSL's.
      is_out_of_memory_ = true;
    }
    if (is_out_of_memory_ && is_listening_ && !std::exchange(has_reported_shortage_, true))
      handlers_.on_out_of_memory();
  }
}

}  // namespace tutti::control
