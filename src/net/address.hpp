#pragma once

#include <netinet/in.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/descriptor.hpp"

namespace tutti::net {

/// An IPv4 or IPv6 address with a port. It is trivially copyable, so it travels as it is.
class Address {
 public:
  /// Makes an empty address.
  Address() noexcept = default;
  /// Copies `address`, or is empty unless that is IPv4 or IPv6. An IPv4 address mapped into IPv6 becomes plain IPv4.
  explicit Address(const sockaddr* address) noexcept;

  /// The address of this end of `socket`, and of its other end. Empty for a Unix socket.
  static Address local_of(const Descriptor& socket) noexcept;
  static Address remote_of(const Descriptor& socket) noexcept;

  explicit operator bool() const noexcept { return family() == AF_INET || family() == AF_INET6; }
  [[nodiscard]] int family() const noexcept { return storage_.sin6_family; }
  [[nodiscard]] const sockaddr* data() const noexcept { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const noexcept { return family() == AF_INET ? sizeof(sockaddr_in) : sizeof storage_; }

  [[nodiscard]] std::uint16_t port() const noexcept { return ntohs(storage_.sin6_port); }
  [[nodiscard]] Address with_port(std::uint16_t port) const noexcept;
  [[nodiscard]] bool is_loopback() const noexcept;
  /// Whether this address and `other` differ in nothing but their ports.
  [[nodiscard]] bool is_same_host(const Address& other) const noexcept;

  /// The address without its port, as in "10.0.0.1" or "::1".
  [[nodiscard]] std::string host() const;
  /// The address with its port, as in "10.0.0.1:29500" or "[::1]:29500".
  [[nodiscard]] std::string text() const;

 private:
  sockaddr_in6 storage_{};  // An IPv4 address has its family and port at the same places.
};

/// What this host calls itself, which need not resolve.
std::string host_name();

/// The address from which this host would send to `peer`, if it has a route. Sends nothing.
Address route_to(const Address& peer);

struct Interface {
  std::string name;
  Address address;
  bool has_carrier;  ///< False for a cable that is unplugged, or a bridge with nothing on it.
};

enum class InterfaceFilter : std::uint8_t {
  /// Leaves out interfaces that are down, and link-local IPv6 addresses, which mean nothing to another host.
  usable,
  all,
};

/// The IP addresses of this host's interfaces, IPv4 first.
std::vector<Interface> list_interfaces(InterfaceFilter filter = InterfaceFilter::usable);

/// An address of the first of the comma-separated `names` that has one: its first of `family`, or else its first.
/// Errors name `setting`.
Address address_of_interface(std::string_view names, std::string_view setting, int family = AF_INET);

/// A non-blocking socket that listens at `address` alone. Port 0 takes a free one. Throws, with the address.
Descriptor listen_at(const Address& address);

/// A non-blocking socket that has begun to connect, and is writable when that has ended, well or badly.
/// Empty, with `errno` set, if it failed at once.
Descriptor start_connecting(const Address& address);

}  // namespace tutti::net
