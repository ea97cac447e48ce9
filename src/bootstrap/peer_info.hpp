#pragma once

#include <string>
#include <vector>

#include "net/address.hpp"
#include "net/stream.hpp"

namespace tutti::bootstrap {

/// What the bootstrap tells a rank about another, or about itself.
struct PeerInfo {
  net::Stream link;              ///< The control link to that rank, if it is a neighbour.
  std::uint64_t local_name = 0;  ///< The rank's Unix socket.
  net::Address address;          ///< Where the rank accepts connections, if the job uses TCP.
  std::string metadata;          ///< What the rank gave to `run_bootstrap`.
  std::vector<Descriptor> fds;   ///< What the rank's `FdProvider` gave, if it is on this host.
};

}  // namespace tutti::bootstrap
