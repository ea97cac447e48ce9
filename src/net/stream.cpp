#include "net/stream.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>
#include <limits>

namespace tutti::net {
namespace {

/// The most that Linux takes for the times of a keepalive.
constexpr std::int64_t max_keepalive_seconds = 32'767;

msghdr message_of(std::span<iovec> parts) noexcept {
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  return message;
}

int result_of(ssize_t moved) noexcept { return moved < 0 ? -errno : static_cast<int>(moved); }

void set_option(int fd, int level, int option, const auto& value) noexcept {
  ::setsockopt(fd, level, option, &value, sizeof value);
}

}  // namespace

int Stream::send_plain(std::span<iovec> parts) const noexcept {
  constexpr int flags = MSG_DONTWAIT | MSG_NOSIGNAL;
  if (parts.size() == 1) return result_of(::send(fd(), parts[0].iov_base, parts[0].iov_len, flags));
  const msghdr message = message_of(parts);
  return result_of(::sendmsg(fd(), &message, flags));
}

int Stream::receive_plain(std::span<iovec> parts) const noexcept {
  if (parts.size() == 1) return result_of(::recv(fd(), parts[0].iov_base, parts[0].iov_len, MSG_DONTWAIT));
  msghdr message = message_of(parts);
  return result_of(::recvmsg(fd(), &message, MSG_DONTWAIT));
}

void keep_alive(const Descriptor& socket, Duration interval) noexcept {
  const std::int64_t whole = std::chrono::floor<std::chrono::seconds>(interval).count();
  const auto seconds = static_cast<int>(std::clamp<std::int64_t>(whole, 1, max_keepalive_seconds));
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  set_option(socket.get(), IPPROTO_TCP, TCP_KEEPINTVL, seconds);
  set_option(socket.get(), IPPROTO_TCP, TCP_USER_TIMEOUT, std::numeric_limits<int>::max());
  set_option(socket.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
}

void Stream::reset() noexcept {
  if (socket_) set_option(fd(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
  *this = Stream();
}

void Stream::close() noexcept {
  constexpr std::size_t all_of_it = std::size_t{1} << 30;
  if (socket_) ::recv(fd(), nullptr, all_of_it, MSG_DONTWAIT | MSG_TRUNC);
  *this = Stream();
}

}  // namespace tutti::net
