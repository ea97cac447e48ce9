#pragma once

// What calls and redistributions would cost, and the plans that follow from that. Nothing here communicates.

#include <tutti/call_kind.hpp>
#include <tutti/placement.hpp>

#include <chrono>
#include <optional>

namespace tutti {

/// An estimated time. It is infinite for what cannot be done.
using Microseconds = std::chrono::duration<double, std::micro>;

/// How the ranks of a group, or of one dimension of a mesh, are connected. The defaults are PyTorch's figures for the
/// GPUs of one host.
struct DimTopology {
  int size = 1;                       ///< The number of ranks.
  double bandwidth_gib_per_s = 87.7;  ///< Of the link from one rank to the next.
  Microseconds hop_latency{0.6};      ///< From one rank to the next.
  Microseconds call_latency{6.6};     ///< What any call takes besides.

  friend bool operator==(const DimTopology&, const DimTopology&) = default;
};

/// One for each dimension of a mesh.
using MeshTopology = std::vector<DimTopology>;

/// What PyTorch assumes: a dimension is slower if it and those after it have more ranks than a host does. By default
/// all are on one host. `measure_topology` asks the running job instead.
TUTTI_API MeshTopology assumed_topology(const std::vector<std::int64_t>& mesh_shape,
                                        std::optional<int> ranks_per_host = {});

/// The time of one call, as a ring. `bytes` is the larger of its input and its output, on the rank that has most.
/// For `all_gather`, `all_reduce` and `reduce_scatter` it is PyTorch's figure.
TUTTI_API Microseconds call_cost(CallKind kind, double bytes, const DimTopology& topology);

/// PyTorch's figure for its greedy plan. Unlike `RedistributePlan::cost`, it takes shards to be even, charges for
/// mesh dimensions of size 1, and adds a microsecond to an all-to-all.
TUTTI_API Microseconds redistribute_cost(const DistSpec& from, const Placements& to, const MeshTopology& topology);

/// A change of placement on one dimension of a mesh: one collective, or from `Replicate`, none.
struct RedistributeStep {
  int mesh_dim = 0;
  Placement from{};
  Placement to{};
  Microseconds cost{};  ///< The `call_cost` on the rank with the largest part.
};

/// The steps that take a tensor from some placements to others. Equal arguments give every rank the same plan.
class TUTTI_API RedistributePlan {
 public:
  /// The search gives up after this many placements, which a 4-D tensor on a 4-D mesh cannot reach.
  static constexpr int max_searched = 4096;

  /// The cheapest sequence of steps, or the greedy one if the search gives up. Throws if `to` has a `Partial` where
  /// `from` has neither the same nor `Replicate`.
  static RedistributePlan cheapest(const DistSpec& from, const Placements& to, const MeshTopology& topology);

  /// The steps that PyTorch takes. Where `cheapest` throws, one of them has an infinite cost.
  static RedistributePlan greedy(const DistSpec& from, const Placements& to, const MeshTopology& topology);

  /// What it was planned for. It serves no other spec or shape of mesh.
  [[nodiscard]] const DistSpec& from() const noexcept { return from_; }
  [[nodiscard]] const DistSpec& to() const noexcept { return to_; }
  [[nodiscard]] const std::vector<std::int64_t>& mesh_shape() const noexcept { return mesh_shape_; }
  /// In the order in which they run. Empty if nothing changes.
  [[nodiscard]] const std::vector<RedistributeStep>& steps() const noexcept { return steps_; }
  /// The sum of the steps' costs.
  [[nodiscard]] Microseconds cost() const noexcept;

 private:
  RedistributePlan(const DistSpec& from, const Placements& to, const MeshTopology& topology);

  DistSpec from_;
  DistSpec to_;
  std::vector<std::int64_t> mesh_shape_;
  std::vector<RedistributeStep> steps_;
};

/// A line for the whole, and one for each step with its collective and its cost.
TUTTI_API std::string to_string(const RedistributePlan& plan);

}  // namespace tutti

template <>
struct fmt::formatter<tutti::RedistributePlan> : tutti::detail::Formatter {};
