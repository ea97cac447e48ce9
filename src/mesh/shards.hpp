#pragma once

// The arithmetic of shards, on arguments that have been checked.

#include <tutti/placement.hpp>

namespace tutti::mesh {

/// The entries that one rank has of a dimension.
struct Interval {
  std::int64_t start = 0;
  std::int64_t length = 0;
};

/// Shard number `index` of the `count` into which `size` entries are split.
Interval shard_interval(std::int64_t size, std::int64_t count, std::int64_t index) noexcept;

/// The region that `DistSpec::region_at` gives. An empty `coordinate` is the origin, whose region is the largest.
ShardRegion region_of(const Shape& shape, const Placements& placements, std::span<const std::int64_t> mesh_shape,
                      std::span<const int> coordinate = {}) noexcept;

/// Throws unless there is a placement for each dimension of the mesh.
void check_placement_count(const Placements& placements, std::span<const std::int64_t> mesh_shape);

}  // namespace tutti::mesh
