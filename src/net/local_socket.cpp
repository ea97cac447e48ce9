#include "net/local_socket.hpp"

#include <fmt/format.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>

namespace tutti::net {
namespace {

/// An address in the abstract namespace, which is what the leading zero selects.
sockaddr_un abstract_address(std::uint64_t name) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  fmt::format("tutti-{:016x}", name).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return address;
}

Descriptor new_local_socket() {
  return {::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0), "create a socket"};
}

bool connect_to_name(const Descriptor& socket, std::uint64_t name) {
  const sockaddr_un target = abstract_address(name);
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) == 0) return true;
  if (is_shortage(errno)) raise_errno("connect to another rank");
  return false;
}

}  // namespace

Descriptor listen_locally(std::uint64_t name) {
  Descriptor listener = new_local_socket();
  const sockaddr_un own = abstract_address(name);
  if (::bind(listener.get(), reinterpret_cast<const sockaddr*>(&own), sizeof own) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    raise_errno("listen for other ranks");
  }
  return listener;
}

Descriptor connect_locally(std::uint64_t name) {
  Descriptor socket = new_local_socket();
  return connect_to_name(socket, name) && is_same_user(socket) ? std::move(socket) : Descriptor();
}

std::size_t find_local_listener(std::span<const std::uint64_t> names) {
  Descriptor socket = new_local_socket();
  for (std::size_t index = 0; index < names.size(); ++index) {
    if (names[index] == 0) continue;
    if (connect_to_name(socket, names[index])) {
      if (is_same_user(socket)) return index;
      socket = new_local_socket();
    } else if (errno == EAGAIN) {  // Its queue is full of the host's other ranks.
      return index;
    }
  }
  return names.size();
}

bool is_same_user(const Descriptor& socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == ::geteuid();
}

}  // namespace tutti::net
