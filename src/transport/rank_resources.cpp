#include "transport/rank_resources.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace tutti::transport {
namespace {

std::vector<CpuInfo> cpu_infos_of(const std::vector<bootstrap::PeerInfo>& ranks) {
  std::vector<CpuInfo> cpus;
  cpus.reserve(ranks.size());
  for (const bootstrap::PeerInfo& other : ranks) {
    ByteReader metadata(other.metadata);
    metadata.value<std::uint64_t>();
    cpus.push_back(CpuInfo::read(metadata));
  }
  return cpus;
}

/// Chunks must be of one size throughout a world, so its smallest cache and its fullest host decide the layout.
shm::InboundLayout layout_for(const std::vector<CpuInfo>& cpus, const std::vector<int>& hosts, int rank) {
  std::vector<int> ranks_by_host(hosts.size());
  for (const int host : hosts) ++ranks_by_host[host];
  const int here = ranks_by_host[hosts[rank]];
  return {here, std::ranges::max(ranks_by_host), here == std::ssize(hosts),
          std::ranges::min_element(cpus, {}, &CpuInfo::cache_bytes)->cache_bytes};
}

}  // namespace

std::string own_metadata() {
  ByteWriter metadata = ByteWriter().value(net::random_bits());
  own_cpu_info().write(metadata);
  return metadata.bytes();
}

RankResources::RankResources(int rank, const std::vector<bootstrap::PeerInfo>& ranks, const std::vector<int>& hosts)
    : RankResources(rank, ByteReader(ranks.front().metadata).value<std::uint64_t>(), cpu_infos_of(ranks), hosts) {}

RankResources::RankResources(int rank, std::uint64_t id, const std::vector<CpuInfo>& cpus,
                             const std::vector<int>& hosts)
    : world_id(id),
      layout(layout_for(cpus, hosts, rank)),
      arena(std::make_shared<shm::Arena>(layout.total_bytes())),
      inbound(arena->fd(), 0, layout.total_bytes()),
      params(layout.params()) {
  inbound.prefer_own_node();
  const std::vector<bool> shares_cores = find_oversubscribed(cpus);
  is_oversubscribed = shares_cores[rank];
  params.has_shared_cores = std::ranges::count(shares_cores, true) > 0;
}

}  // namespace tutti::transport
