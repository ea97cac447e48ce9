#pragma once

#include <tutti/placement.hpp>

#include "mesh/checks.hpp"

namespace tutti::test {

/// Any placements for a tensor of `tensor_dims` dimensions.
inline Placements random_placements(RandomInts& random, int mesh_dims, int tensor_dims, ReduceOp op) {
  Placements placements;
  for (int dim = 0; dim < mesh_dims; ++dim) {
    const int choice = random.between(-2, tensor_dims - 1);
    placements.push_back(choice >= 0 ? Placement(Shard{choice}) : choice == -1 ? Placement() : Partial{op});
  }
  return placements;
}

/// Any placements that `from` can become.
inline Placements random_target(RandomInts& random, const Placements& from, int tensor_dims, ReduceOp op) {
  Placements to = random_placements(random, static_cast<int>(from.size()), tensor_dims, op);
  for (std::size_t dim = 0; dim < to.size(); ++dim) {
    if (to[dim].is_partial() && from[dim].is_shard()) to[dim] = Replicate{};
  }
  return to;
}

}  // namespace tutti::test
