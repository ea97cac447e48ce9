#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bootstrap/job.hpp"
#include "net/acceptor.hpp"

namespace tutti::bootstrap {

/// What a rank knows of another, or of itself, once they have met.
struct PeerInfo {
  Descriptor socket;            ///< A stream to that rank.
  net::Address address;         ///< Where it takes calls, if the job uses TCP.
  std::string metadata;         ///< What it gave to `run_bootstrap`.
  std::vector<Descriptor> fds;  ///< What it handed over, if it is on this host.
};

struct BootstrapResult {
  std::vector<PeerInfo> ranks;
  std::vector<int> hosts;                   ///< For each rank, the lowest one that it shares memory with.
  std::unique_ptr<net::Acceptor> acceptor;  ///< Null unless the job uses TCP.
};

/// Gives the descriptors to hand to each rank of this host, once the notes and the hosts are known.
using FdProvider = std::function<std::vector<int>(const std::vector<PeerInfo>& ranks, const std::vector<int>& hosts)>;

/// Introduces every rank of a job to every other, in whatever order they start. Blocks.
/// A failure that rank 0 sees reaches all who came.
BootstrapResult run_bootstrap(const Job& job, const std::string& metadata, const FdProvider& provide_fds,
                              const Deadline& limit);

}  // namespace tutti::bootstrap
