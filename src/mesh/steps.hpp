#pragma once

// What a step of a redistribution is, for the planner and for `DistTensor`.

#include <tutti/cost_model.hpp>

namespace tutti::mesh {

/// The unit of `DimTopology::bandwidth_gib_per_s`.
inline constexpr double gibibyte = 1 << 30;

/// Whether one placement can change to another. Only replicated values can become partial.
constexpr bool is_possible(Placement from, Placement to) noexcept {
  return !to.is_partial() || from.is_replicate() || from == to;
}

/// Throws unless `is_possible` holds on each dimension of the mesh.
void check_possible(const Placements& from, const Placements& to);

/// The collective of a possible change of placement, unless it needs none.
constexpr std::optional<CallKind> collective_for(Placement from, Placement to) noexcept {
  if (from.is_replicate() || from == to) return std::nullopt;
  if (from.is_shard()) return to.is_shard() ? CallKind::all_to_all : CallKind::all_gather;
  return to.is_shard() ? CallKind::reduce_scatter : CallKind::all_reduce;
}

/// Throws unless each figure of `topology` is in range.
void check_topology(const DimTopology& topology);

}  // namespace tutti::mesh
