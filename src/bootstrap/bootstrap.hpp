#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "bootstrap/contact.hpp"
#include "bootstrap/peer_info.hpp"

namespace tutti::bootstrap {

/// What a rank has once the bootstrap is over.
struct BootstrapResult {
  std::vector<PeerInfo> ranks;
  std::vector<int> hosts;                   ///< For each rank, the lowest one that it shares memory with.
  std::unique_ptr<net::Acceptor> acceptor;  ///< Takes later connections. Null in a small job without TCP.
};

/// How the ranks find rank 0. By default they do so through the job's store.
struct Rendezvous {
  std::optional<Contact> root{};              ///< Where rank 0 listens, if every rank knows that already.
  std::unique_ptr<net::Acceptor> acceptor{};  ///< At rank 0, the listener of `root`.
  std::function<void()> while_waiting{};      ///< Is called often until the ranks have met, and may throw to give up.
};

/// Gives the descriptors to hand to each rank of this host, once the metadata and the hosts are known.
using FdProvider = std::function<std::vector<int>(const std::vector<PeerInfo>& ranks, const std::vector<int>& hosts)>;

/// Links every rank of a job to its neighbours, in whatever order they start, and gives each the `metadata` of all.
/// Blocks. A failure that rank 0 sees reaches every rank that has registered.
BootstrapResult run_bootstrap(const Job& job, const std::string& metadata, const FdProvider& provide_fds,
                              const Deadline& limit, Rendezvous rendezvous);

}  // namespace tutti::bootstrap
