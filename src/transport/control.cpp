#include "transport/control.hpp"

#include <sys/socket.h>

#include <cerrno>

#include "base/bytes.hpp"
#include "base/thread.hpp"

namespace tutti::transport {

Control::Control(std::vector<Descriptor> sockets, ControlHandlers handlers)
    : peers_(sockets.size()), handlers_(std::move(handlers)) {
  for (std::size_t peer = 0; peer < sockets.size(); ++peer) peers_[peer].socket = std::move(sockets[peer]);
  thread_ = start_thread("tutti-control", [this] { run(); });
}

Control::~Control() {
  stopping_ = true;
  doorbell_.ring();
  thread_.join();
}

void Control::send(int peer, const std::string& notice) {
  const std::lock_guard lock(mutex_);
  Peer& to = peers_[peer];
  to.unsent += ByteWriter().text(notice).bytes();
  write(to);
  if (!to.unsent.empty()) doorbell_.ring();
}

void Control::write(Peer& peer) {
  const ssize_t sent = ::send(peer.socket.get(), peer.unsent.data(), peer.unsent.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent >= 0) {
    peer.unsent.erase(0, sent);
  } else if (errno != EAGAIN && errno != EINTR) {
    peer.unsent.clear();  // The reader reports the loss.
  }
}

void Control::read(int peer) {
  Peer& from = peers_[peer];
  std::array<char, 16384> buffer{};
  const ssize_t received = ::recv(from.socket.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (received < 0 && (errno == EAGAIN || errno == EINTR)) return;
  if (received <= 0) {
    from.is_gone = true;
    handlers_.on_gone(peer);
    return;
  }
  from.unread.append(buffer.data(), received);
  std::string_view rest = from.unread;
  constexpr std::size_t prefix = sizeof(std::uint64_t);
  while (rest.size() >= prefix && ByteReader(rest).value<std::uint64_t>() <= rest.size() - prefix) {
    const std::string_view notice = ByteReader(rest).text();
    handlers_.on_notice(peer, std::string(notice));
    rest.remove_prefix(prefix + notice.size());
  }
  from.unread.erase(0, from.unread.size() - rest.size());
}

/// Returns whether anything is unsent.
bool Control::watch(std::vector<pollfd>& watched) {
  const std::lock_guard lock(mutex_);
  bool has_unsent = false;
  watched.clear();
  for (const Peer& peer : peers_) {
    const bool writes = !peer.is_gone && !peer.unsent.empty();
    has_unsent |= writes;
    watched.push_back({.fd = peer.is_gone ? -1 : peer.socket.get(),
                       .events = static_cast<short>(writes ? POLLIN | POLLOUT : POLLIN),
                       .revents = 0});
  }
  watched.push_back({.fd = doorbell_.fd(), .events = POLLIN, .revents = 0});
  return has_unsent;
}

void Control::run() {
  std::vector<pollfd> watched;
  Instant deadline = never;
  while (true) {
    const bool stopping = stopping_;
    if (stopping && deadline == never) deadline = Clock::now() + std::chrono::seconds(1);
    const bool has_unsent = watch(watched);
    if (stopping && (!has_unsent || Clock::now() >= deadline)) return;
    poll_until(watched, deadline);
    if (watched.back().revents != 0) std::ignore = doorbell_.silence();
    for (int peer = 0; peer < std::ssize(peers_); ++peer) {
      if ((watched[peer].revents & ~POLLOUT) != 0) read(peer);
      if ((watched[peer].revents & POLLOUT) != 0) {
        const std::lock_guard lock(mutex_);
        write(peers_[peer]);
      }
    }
  }
}

}  // namespace tutti::transport
