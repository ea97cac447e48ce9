#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tutti {

/// What carries the native backend's data between two ranks.
enum class Transport : std::uint8_t {
  none,  ///< The world is fake, or has closed.
  shared_memory,
  tcp_io_uring,
  tcp_sockets,  ///< Where io_uring is denied or turned off.
};

/// The enumerator's name.
constexpr std::string_view name_of(Transport transport) noexcept {
  switch (transport) {
    case Transport::none: return "none";
    case Transport::shared_memory: return "shared_memory";
    case Transport::tcp_io_uring: return "tcp_io_uring";
    case Transport::tcp_sockets: return "tcp_sockets";
  }
  return "unknown";
}

/// How this rank reaches another.
struct Route {
  Transport transport = Transport::none;
  /// The lowest rank of the world with which that one shares memory. Ranks with the same `host` are on one.
  int host = 0;
  /// The IP address that it advertises. Empty in a world that needs no TCP.
  std::string address{};
  /// Its port there.
  std::uint16_t port = 0;
};

}  // namespace tutti
