#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "transport/cpu_info.hpp"
#include "transport/shm/arena.hpp"
#include "transport/shm/inbound.hpp"

namespace tutti::transport {

/// What this rank gives to the bootstrap for every other: a random number, and its `CpuInfo`.
std::string own_metadata();

/// What a rank derives from the metadata and hosts of the ranks of start-up: its shared memory, and the parameters on
/// which they all agree. Peers that are added later change none of it.
struct RankResources {
  RankResources(int rank, const std::vector<bootstrap::PeerInfo>& ranks, const std::vector<int>& hosts);

  std::uint64_t world_id;  ///< Rank 0's random number.
  shm::InboundLayout layout;
  std::shared_ptr<shm::Arena> arena;  ///< This rank's memory file.
  shm::Mapping inbound;               ///< The start of that file, where the ranks of this host write to this one.
  TransportParams params;
  bool is_oversubscribed = false;  ///< The ranks that may run on this rank's cores outnumber them.

 private:
  RankResources(int rank, std::uint64_t id, const std::vector<CpuInfo>& cpus, const std::vector<int>& hosts);
};

}  // namespace tutti::transport
