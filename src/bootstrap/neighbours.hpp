#pragma once

#include <algorithm>
#include <vector>

namespace tutti::bootstrap {

/// Up to this size, every two ranks of a world have a control link. A larger world relays its control messages.
inline constexpr int max_meshed_world = 8;

/// The ranks that `rank` has control links to from the start, nearest first. In a large world those are its neighbours
/// in a binomial graph: the ranks a power of two away, each way round the ring.
inline std::vector<int> neighbours_of(int rank, int size) {
  std::vector<int> neighbours;
  for (int distance = 1; distance < size; distance += size <= max_meshed_world ? 1 : distance) {
    for (const int peer : {(rank + distance) % size, (rank + size - distance) % size}) {
      if (std::ranges::count(neighbours, peer) == 0) neighbours.push_back(peer);
    }
  }
  return neighbours;
}

}  // namespace tutti::bootstrap
