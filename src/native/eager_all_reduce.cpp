#include "native/eager_all_reduce.hpp"

#include <algorithm>

#include "native/thresholds.hpp"

namespace tutti::native {

void prepare_short_calls(GroupView& group, EndpointTable& endpoints) {
  group.peers.clear();
  if (group.topology) {
    group.short_bytes = 0;
    return;
  }
  std::size_t bytes = small_bytes(group, endpoints.params());
  for (int index = 0; index < group.size() - 1; ++index) {
    Endpoint& peer = endpoints.find_or_make(group.world_ranks[algorithms::peer_at(index, group.rank)]);
    group.peers.push_back(&peer);
    bytes = std::min(bytes, peer.capabilities().max_short_bytes);
  }
  group.short_bytes = bytes;
}

}  // namespace tutti::native
