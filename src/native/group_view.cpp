#include "native/group_view.hpp"

#include <algorithm>

namespace tutti::native {

void locate(GroupView& group, std::span<const int> hosts) {
  std::vector<int> labels;
  labels.reserve(group.world_ranks.size());
  for (const int world_rank : group.world_ranks) labels.push_back(hosts[world_rank]);
  auto topology = std::make_unique<algorithms::Topology>(labels);
  group.states.resize(labels.size());
  group.highest_world_rank = std::ranges::max(group.world_ranks);
  group.spans_hosts = topology->hosts() > 1;
  if (topology->is_flat()) return;
  group.topology = std::move(topology);
  group.topology_id = group.context;
}

void locate_like(GroupView& group, const GroupView& other) {
  group.states.resize(other.states.size());
  group.highest_world_rank = other.highest_world_rank;
  group.spans_hosts = other.spans_hosts;
  group.topology = other.topology;
  group.topology_id = other.topology_id;
  group.short_bytes = other.short_bytes;
}

}  // namespace tutti::native
