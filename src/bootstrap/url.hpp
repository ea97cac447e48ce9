#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "bootstrap/variables.hpp"
#include "net/host_and_port.hpp"

namespace tutti::bootstrap {

/// Whether Tutti itself knows `scheme`, which must be in lower case.
constexpr bool is_built_in_scheme(std::string_view scheme) noexcept {
  return scheme == "env" || scheme == "file" || scheme == "tcp";
}

/// `init_method` or TUTTI_INIT, taken apart. Of a scheme that is not built in, only the name is read.
struct InitUrl {
  explicit InitUrl(Setting given);

  Setting setting;
  std::string scheme;       ///< The scheme in lower case. Empty if nothing is set.
  std::string path;         ///< The path of a file:// URL.
  net::HostAndPort server;  ///< The server of a tcp:// URL.
  std::optional<int> rank;
  std::optional<int> world_size;

 private:
  void read_query(std::string_view query);
};

}  // namespace tutti::bootstrap
