#pragma once

#include <tutti/checkpoint.hpp>

#include <functional>

namespace tutti::checkpoint {

/// What this rank has of one tensor of a `State`.
struct Part {
  std::string name;
  Input local;
  Shape whole;
  ShardRegion region;
  std::uint64_t tiling;  ///< A hash of how the whole is cut up. It is 0 for a tensor that is not.

  [[nodiscard]] DType dtype() const noexcept { return local.unfinished().dtype(); }
};

/// Leaves out the tensors whose meshes this rank is not in. Throws for one that no file can hold.
std::vector<Part> parts_of(const State& state);

/// What this rank has of each tensor.
std::vector<Input> locals_of(const State& state);

/// Cuts `region` into slabs of at most about a MiB, and visits them in row-major order.
void for_each_slab(const ShardRegion& region, DType dtype, const std::function<void(const ShardRegion&)>& visit);

}  // namespace tutti::checkpoint
