#include <tutti/cost_model.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "kernels/float_mode.hpp"
#include "mesh/steps.hpp"

namespace tutti {

void mesh::check_topology(const DimTopology& topology) {
  const auto is_amount = [](double value) { return std::isfinite(value) && value >= 0; };
  if (topology.size < 1) reject("a topology's size={} must be at least 1", topology.size);
  if (!(topology.bandwidth_gib_per_s > 0)) {
    reject("a topology's bandwidth_gib_per_s={} must be positive", topology.bandwidth_gib_per_s);
  }
  for (const Microseconds latency : {topology.hop_latency, topology.call_latency}) {
    if (!is_amount(latency.count())) reject("a topology's latency of {} us must be 0 or more", latency.count());
  }
}

MeshTopology assumed_topology(const std::vector<std::int64_t>& mesh_shape, std::optional<int> ranks_per_host) {
  constexpr int most = std::numeric_limits<int>::max();
  constexpr double share_between_hosts = 0.22;
  constexpr Microseconds hop_between_hosts{2.7};
  if (ranks_per_host.value_or(1) < 1) reject("ranks_per_host={} must be at least 1", *ranks_per_host);
  const kernels::DefaultFloatMode mode;  // Every rank plans by these figures.
  MeshTopology topology(mesh_shape.size());
  std::int64_t spanned = 1;
  for (std::size_t dim = mesh_shape.size(); dim-- > 0;) {
    if (mesh_shape[dim] < 1 || mesh_shape[dim] > most / spanned) {
      reject("the mesh shape [{}] must have sizes of at least 1, and at most {} ranks", joined(mesh_shape), most);
    }
    spanned *= mesh_shape[dim];
    topology[dim].size = static_cast<int>(mesh_shape[dim]);
    if (spanned <= ranks_per_host.value_or(most)) continue;
    topology[dim].bandwidth_gib_per_s *= share_between_hosts;
    topology[dim].hop_latency = hop_between_hosts;
  }
  return topology;
}

Microseconds call_cost(CallKind kind, double bytes, const DimTopology& topology) {
  mesh::check_topology(topology);
  if (!std::isfinite(bytes) || bytes < 0) reject("call_cost: bytes={} must be 0 or more", bytes);
  const std::chrono::duration<double> whole(bytes / mesh::gibibyte / topology.bandwidth_gib_per_s);
  if (is_point_to_point(kind)) return topology.call_latency + topology.hop_latency + whole;
  // Each hop carries one rank's part. These three go round twice: once to split or reduce, and once to collect.
  const bool goes_twice = kind == CallKind::all_reduce || kind == CallKind::reduce || kind == CallKind::broadcast;
  const double hops = (topology.size - 1) * (goes_twice ? 2.0 : 1.0);
  return topology.call_latency + hops * (topology.hop_latency + whole / topology.size);
}

Microseconds redistribute_cost(const DistSpec& from, const Placements& to, const MeshTopology& topology) {
  const RedistributePlan plan = RedistributePlan::greedy(from, to, topology);
  auto bytes = static_cast<double>(from.nbytes());
  for (std::size_t dim = 0; dim < topology.size(); ++dim) {
    if (from.placements()[dim].is_shard()) bytes /= topology[dim].size;
  }
  Microseconds cost{};
  for (const RedistributeStep& step : plan.steps()) {
    if (!mesh::is_possible(step.from, step.to)) return step.cost;
    const DimTopology& dim_topology = topology[step.mesh_dim];
    const std::optional<CallKind> kind = mesh::collective_for(step.from, step.to);
    if (kind == CallKind::all_gather) bytes *= dim_topology.size;
    if (kind) cost += call_cost(*kind, bytes, dim_topology) + Microseconds(kind == CallKind::all_to_all ? 1 : 0);
    if (step.to.is_shard() && !step.from.is_shard()) bytes /= dim_topology.size;
  }
  return cost;
}

}  // namespace tutti
