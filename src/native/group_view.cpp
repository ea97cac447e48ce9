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
  if (!topology->is_flat()) group.topology = std::move(topology);
}

}  // namespace tutti::native
