#include "rendezvous/local_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <random>

#include "base/bytes.hpp"

namespace tutti::rendezvous {
namespace {

constexpr std::size_t max_fds = 4;
constexpr std::size_t max_message_bytes = 1 << 20;
constexpr std::size_t max_silent_callers = 1024;

struct alignas(cmsghdr) Ancillary {
  std::array<char, CMSG_SPACE(max_fds * sizeof(int))> bytes{};
};

/// An address in the abstract namespace, which is what the leading zero selects.
sockaddr_un socket_address(std::string_view name) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

Descriptor new_socket() {
  return {::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket"};
}

bool is_same_user(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

std::optional<std::size_t> await_event(std::span<const int> fds, short event, const Patience& patience, Instant until) {
  std::vector<pollfd> watched;
  for (const int fd : fds) watched.push_back({.fd = fd, .events = event, .revents = 0});
  watched.push_back({.fd = patience.cancel_fd, .events = POLLIN, .revents = 0});
  if (!poll_until(watched, std::min(until, patience.deadline))) {
    if (until < patience.deadline) return std::nullopt;
    raise(errc::timeout, "start-up timed out");
  }
  if (watched.back().revents != 0) raise(errc::aborted, "start-up was cancelled");
  std::size_t index = 0;
  while (watched[index].revents == 0) ++index;
  return index;
}

void take_descriptors(msghdr& header, std::vector<Descriptor>& fds) {
  for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr; part = CMSG_NXTHDR(&header, part)) {
    for (std::size_t at = 0; CMSG_LEN(at) < part->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(part) + at, sizeof fd);
      fds.emplace_back(fd);
    }
  }
  if ((header.msg_flags & MSG_CTRUNC) != 0) raise(errc::exhausted, "too many open files: raise `ulimit -n`");
}

bool receive_exactly(const Descriptor& socket, std::string& bytes, std::vector<Descriptor>& fds,
                     const Patience& patience) {
  for (std::size_t filled = 0; filled < bytes.size();) {
    await_readable(std::array{socket.get()}, patience);
    iovec buffer{.iov_base = bytes.data() + filled, .iov_len = bytes.size() - filled};
    Ancillary ancillary;
    msghdr header{};
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
    header.msg_control = ancillary.bytes.data();
    header.msg_controllen = ancillary.bytes.size();
    const ssize_t received = ::recvmsg(socket.get(), &header, MSG_CMSG_CLOEXEC);
    if (received < 0 && errno == EAGAIN) continue;
    if (received <= 0) return false;
    take_descriptors(header, fds);
    filled += received;
  }
  return true;
}

}  // namespace

std::optional<std::size_t> await_readable(std::span<const int> fds, const Patience& patience, Instant until) {
  return await_event(fds, POLLIN, patience, until);
}

bool send_message(const Descriptor& socket, std::string_view text, std::span<const int> fds, const Patience& patience) {
  std::string bytes = ByteWriter().text(text).bytes();
  for (std::size_t done = 0; done < bytes.size();) {
    iovec buffer{.iov_base = bytes.data() + done, .iov_len = bytes.size() - done};
    Ancillary ancillary;
    msghdr header{};
    header.msg_iov = &buffer;
    header.msg_iovlen = 1;
    if (done == 0 && !fds.empty()) {
      header.msg_control = ancillary.bytes.data();
      header.msg_controllen = CMSG_SPACE(fds.size_bytes());
      cmsghdr* part = CMSG_FIRSTHDR(&header);
      part->cmsg_level = SOL_SOCKET;
      part->cmsg_type = SCM_RIGHTS;
      part->cmsg_len = CMSG_LEN(fds.size_bytes());
      std::memcpy(CMSG_DATA(part), fds.data(), fds.size_bytes());
    }
    if (const ssize_t sent = ::sendmsg(socket.get(), &header, MSG_NOSIGNAL); sent >= 0) {
      done += sent;
    } else if (errno == EAGAIN) {
      await_event(std::array{socket.get()}, POLLOUT, patience, never);
    } else if (errno == EPIPE || errno == ECONNRESET) {
      return false;
    } else {
      raise_errno("send to another rank");
    }
  }
  return true;
}

std::optional<Message> receive_message(const Descriptor& socket, const Patience& patience) {
  Message message;
  std::string prefix(sizeof(std::uint64_t), '\0');
  if (!receive_exactly(socket, prefix, message.fds, patience)) return std::nullopt;
  const auto size = ByteReader(prefix).value<std::uint64_t>();
  if (size > max_message_bytes) return std::nullopt;
  message.text.resize(size);
  if (!receive_exactly(socket, message.text, message.fds, patience)) return std::nullopt;
  return message;
}

Descriptor connect_to(std::string_view address) {
  Descriptor socket = new_socket();
  const sockaddr_un target = socket_address(address);
  const bool connected = ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0;
  return connected && is_same_user(socket) ? std::move(socket) : Descriptor();
}

Lobby::Lobby() : listener_(new_socket()) {
  std::random_device random;
  address_ = fmt::format("tutti-{:08x}{:08x}{:08x}", random(), random(), random());
  const sockaddr_un own = socket_address(address_);
  if (::bind(listener_.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0 ||
      ::listen(listener_.get(), SOMAXCONN) != 0) {
    raise_errno("listen for other ranks");
  }
}

void Lobby::admit() {
  Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket && errno != EAGAIN && errno != ECONNABORTED) raise_errno("accept another rank");
  if (!socket || !is_same_user(socket)) return;
  if (silent_.size() == max_silent_callers) silent_.erase(silent_.begin());
  silent_.push_back(std::move(socket));
}

std::optional<Lobby::Visitor> Lobby::next(std::span<const int> others, const Patience& patience) {
  while (true) {
    std::vector<int> fds;
    fds.reserve(silent_.size() + others.size() + 1);
    for (const Descriptor& socket : silent_) fds.push_back(socket.get());
    fds.push_back(listener_.get());
    fds.insert(fds.end(), others.begin(), others.end());
    const std::size_t ready = await_readable(fds, patience).value_or(0);
    if (ready > silent_.size()) return std::nullopt;
    if (ready == silent_.size()) {
      admit();
      continue;
    }
    Descriptor socket = std::move(silent_[ready]);
    silent_.erase(silent_.begin() + static_cast<std::ptrdiff_t>(ready));
    try {
      // A rank's greeting is one short write, so it is all there.
      std::optional<Message> greeting = receive_message(socket, {.deadline = Clock::now(), .cancel_fd = -1});
      if (greeting) return Visitor{.socket = std::move(socket), .greeting = std::move(*greeting)};
    } catch (const Error& error) {
      if (error.code() != errc::timeout) throw;
    }
  }
}

}  // namespace tutti::rendezvous
