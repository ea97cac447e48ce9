#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tutti::net {

/// A server as the user named it, before any look-up.
struct HostAndPort {
  /// Formats it as "node1:29500" or "[::1]:29500".
  [[nodiscard]] std::string text() const;

  std::string host;  ///< In lower case, without brackets.
  std::optional<std::uint16_t> port;
};

/// Parses HOST, HOST:PORT, [IPV6], [IPV6]:PORT or a bare IPv6 address. Errors start with `source`, which says where the
/// user typed the text.
HostAndPort parse_host(std::string_view text, std::string_view source);

/// Parses a port from 1 to 65535. Errors start with `source`.
std::uint16_t parse_port(std::string_view text, std::string_view source);

/// `text` without the slashes that end it, and without surrounding white space.
std::string_view without_final_slashes(std::string_view text) noexcept;

}  // namespace tutti::net
