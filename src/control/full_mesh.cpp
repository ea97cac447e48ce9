#include "control/full_mesh.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "base/assert.hpp"
#include "base/bytes.hpp"
#include "base/thread.hpp"

namespace tutti::control {
namespace {

/// On a link, a message is its kind, the length of its text, and that text.
constexpr std::size_t prefix_bytes = 1 + sizeof(std::uint64_t);
constexpr std::size_t reserved_unsent_bytes = 64;

}  // namespace

FullMesh::FullMesh(std::span<bootstrap::PeerInfo> ranks, std::unique_ptr<Dialer> dialer) : dialer_(std::move(dialer)) {
  for (bootstrap::PeerInfo& rank : ranks) append_link(std::move(rank.socket));
  watched_.reserve(1 + links_.size());
  if (dialer_) dialer_->set_owner(*this);
}

void FullMesh::append_link(Descriptor socket) {
  Link link;
  link.is_tcp = static_cast<bool>(net::Address::local_of(socket));
  link.socket = std::move(socket);
  link.unsent.reserve(reserved_unsent_bytes);
  links_.push_back(std::move(link));
}

void FullMesh::add_peer([[maybe_unused]] int peer, Descriptor socket) {
  const std::lock_guard lock(mutex_);
  TUTTI_ASSERT(dialer_ && peer == std::ssize(links_));
  spare_watched_.reserve(2 + links_.size());
  append_link(std::move(socket));
  doorbell_.ring();
}

FullMesh::Link& FullMesh::link_to(int peer) {
  const std::lock_guard lock(mutex_);
  return links_[peer];
}

void FullMesh::listen(Handlers handlers) {
  handlers_ = std::move(handlers);
  if (dialer_ || links_.size() > 1) thread_ = start_thread("tutti-control", [this] { run(); });
}

FullMesh::~FullMesh() {
  stopping_ = true;
  doorbell_.ring();
  if (thread_.joinable()) thread_.join();
}

void FullMesh::send(int peer, Kind kind, std::string_view text) {
  const std::lock_guard lock(mutex_);
  Link& to = links_[peer];
  if (kind == Kind::disconnect && to.has_sent_disconnect) return;
  TUTTI_ASSERT(text.size() <= max_message_bytes);
  const bool is_backed_up = !to.unsent.empty();
  to.unsent.reserve(to.unsent.size() + prefix_bytes + text.size());  // Half a message would break the link.
  to.unsent.append(ByteWriter().value(kind).value<std::uint64_t>(text.size()).bytes()).append(text);
  to.has_sent_disconnect |= kind == Kind::disconnect;
  if (is_backed_up) return;
  write(to);
  if (!to.unsent.empty()) doorbell_.ring();
}

void FullMesh::write(Link& link) {
  const ssize_t sent = ::send(link.socket.get(), link.unsent.data(), link.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    link.unsent.erase(0, sent);
  } else if (errno != EAGAIN && errno != EINTR) {
    link.unsent.clear();  // `read` reports the loss, but will see only an end of the stream.
    link.has_erred = true;
  }
}

void FullMesh::read(int peer) {
  Link& from = link_to(peer);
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
    if (bytes > max_message_bytes) {
      from.has_ended = true;
      return report_unreachable(peer);
    }
    if (bytes > rest.size() - prefix_bytes) break;
    on_message(peer, kind, rest.substr(prefix_bytes, bytes));
    rest.remove_prefix(prefix_bytes + bytes);
  }
  from.unread.erase(0, from.unread.size() - rest.size());
}

void FullMesh::on_message(int peer, Kind kind, std::string_view text) {
  if (kind == Kind::message) return handlers_.on_message(peer, std::string(text));
  if (kind != Kind::connect_request) return report_unreachable(peer);
  if (dialer_) dialer_->dial_for_data(peer);
}

void FullMesh::report_unreachable(int peer) {
  send_disconnect(peer);
  if (!std::exchange(link_to(peer).is_unreachable, true)) handlers_.on_peer_down(peer, PeerFailure::unreachable);
}

/// A rank closes a link only when its world ends. But TCP also gives up on a link, or is reset, while both ends live.
void FullMesh::on_link_ended(int peer, bool is_orderly) {
  Link& ended = link_to(peer);
  ended.has_ended = true;
  {
    const std::lock_guard lock(mutex_);
    is_orderly &= !ended.has_erred;
  }
  if (is_orderly || !ended.is_tcp) return handlers_.on_peer_down(peer, PeerFailure::dead);
  report_unreachable(peer);
  dialer_->probe(peer);
}

/// Starts `watched_` with the doorbell and the links, which needs no memory. Returns whether anything is unsent.
bool FullMesh::watch_links() {
  const std::lock_guard lock(mutex_);
  if (watched_.capacity() <= links_.size()) watched_.swap(spare_watched_);
  watched_.assign(1, {.fd = doorbell_.fd(), .events = POLLIN, .revents = 0});
  bool has_unsent = false;
  for (const Link& link : links_) {
    const bool writes = !link.has_ended && !link.unsent.empty();
    const bool reads = !link.has_ended && !is_out_of_memory_;
    has_unsent |= writes;
    watched_.push_back({.fd = reads || writes ? link.socket.get() : -1,
                        .events = static_cast<short>((reads ? POLLIN : 0) | (writes ? POLLOUT : 0)),
                        .revents = 0});
  }
  return has_unsent;
}

/// Reads and writes the links that are ready. `events` is what `watch_links` listed, which may lack the newest links.
void FullMesh::serve_links(std::span<const pollfd> events) {
  for (int peer = 0; peer < std::ssize(events) - 1; ++peer) {
    const short happened = events[1 + peer].revents;
    if ((happened & ~POLLOUT) != 0 && !is_out_of_memory_) read(peer);
    if ((happened & ~POLLIN) != 0) {
      const std::lock_guard lock(mutex_);
      if (!links_[peer].unsent.empty()) write(links_[peer]);
    }
  }
  if (events.front().revents == 0) return;
  std::ignore = doorbell_.drain();
  if (dialer_ && !is_out_of_memory_) dialer_->dial_requested();
}

void FullMesh::run() {
  Instant deadline = never;
  while (true) {
    const bool stopping = stopping_;
    if (stopping && deadline == never) deadline = Clock::now() + std::chrono::seconds(1);
    const bool has_unsent = watch_links();
    if (stopping && (!has_unsent || Clock::now() >= deadline)) return;
    const std::size_t link_events = watched_.size();
    const bool dials = dialer_ && !is_out_of_memory_;
    try {
      const Instant until = std::min(deadline, dials ? dialer_->watch(watched_) : never);
      poll_until(watched_, until);
      // Connections come first, so that one is known before the end of the peer that sent on it.
      if (dials) dialer_->serve(std::span(watched_).subspan(link_events));
      serve_links(std::span(watched_).first(link_events));
    } catch (const std::exception&) {  // Only a want of memory throws here, be it OpenSSL's.
      is_out_of_memory_ = true;
      handlers_.on_out_of_memory();
    }
  }
}

}  // namespace tutti::control
