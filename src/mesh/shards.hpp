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

/// The elements that two regions have in common. Its shape has a 0 if there are none.
ShardRegion intersection(const ShardRegion& first, const ShardRegion& second) noexcept;
std::int64_t volume_of(const ShardRegion& region) noexcept;
/// The view of `part` in a `tensor` that holds the region `held`.
Tensor view_of(Tensor tensor, const ShardRegion& held, const ShardRegion& part);

/// The coordinate of the rank that is number `index` in row-major order.
std::vector<int> coordinate_at(int index, std::span<const std::int64_t> mesh_shape);

/// Throws unless there is a placement for each dimension of the mesh.
void check_placement_count(const Placements& placements, std::span<const std::int64_t> mesh_shape);

}  // namespace tutti::mesh
