#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bootstrap/variables.hpp"

namespace tutti::bootstrap {

struct HostAndPort {
  /// As in "node1:29500" or "[::1]:29500".
  [[nodiscard]] std::string text() const;

  std::string host;  ///< In lower case, without brackets.
  std::optional<std::uint16_t> port;
};

// Errors start with `source`, which says where the user typed the text.

/// Takes HOST, HOST:PORT, [IPV6], [IPV6]:PORT or a bare IPv6 address.
HostAndPort parse_host(std::string_view text, std::string_view source);
std::uint16_t parse_port(std::string_view text, std::string_view source);

/// `scheme` is in lower case.
constexpr bool is_built_in_scheme(std::string_view scheme) noexcept {
  return scheme == "env" || scheme == "file" || scheme == "tcp";
}

/// `init_method` or TUTTI_INIT, taken apart. Of a scheme that is not built in, only the name is read.
struct InitUrl {
  explicit InitUrl(Setting given);

  Setting setting;
  std::string scheme;  ///< In lower case. Empty if nothing is set.
  std::string path;    ///< For file.
  HostAndPort server;  ///< For tcp.
  std::optional<int> rank;
  std::optional<int> world_size;

 private:
  void read_query(std::string_view query);
};

}  // namespace tutti::bootstrap
