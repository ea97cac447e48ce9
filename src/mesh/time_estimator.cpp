// A shadow is a group of a fake world of its own, which shows each call to the estimator.

#include <tutti/time_estimator.hpp>

#include <algorithm>

#include "base/raise.hpp"
#include "group/access.hpp"
#include "group/start.hpp"
#include "mesh/state.hpp"
#include "mesh/steps.hpp"

namespace tutti {
namespace {

/// How any ranks of a mesh are connected.
class RankTopology {
 public:
  RankTopology(const std::vector<int>& ranks, MeshTopology topology)
      : places_(std::ranges::max(ranks) + 1), topology_(std::move(topology)) {
    for (int place = 0; place < std::ssize(ranks); ++place) places_[ranks[place]] = place;
  }

  /// The worst figures of the dimensions along which `ranks`, at least two, differ.
  [[nodiscard]] DimTopology among(const std::vector<int>& ranks) const {
    DimTopology worst{.size = static_cast<int>(ranks.size()),
                      .bandwidth_gib_per_s = std::numeric_limits<double>::infinity(),
                      .hop_latency = {},
                      .call_latency = {}};
    int stride = 1;
    for (const DimTopology& dim : topology_ | std::views::reverse) {
      const auto index_of = [&](int rank) { return places_[rank] / stride % dim.size; };
      if (std::ranges::any_of(ranks, [&](int rank) { return index_of(rank) != index_of(ranks.front()); })) {
        worst.bandwidth_gib_per_s = std::min(worst.bandwidth_gib_per_s, dim.bandwidth_gib_per_s);
        worst.hop_latency = std::max(worst.hop_latency, dim.hop_latency);
        worst.call_latency = std::max(worst.call_latency, dim.call_latency);
      }
      stride *= dim.size;
    }
    return worst;
  }

 private:
  std::vector<int> places_;  // Each rank's index in the mesh, in row-major order.
  MeshTopology topology_;
};

std::int64_t priced_bytes(const Call& call, int ranks) {
  const Collective& data = call.collective;
  std::int64_t count = std::max(data.input.count(), data.output.count());
  if (data.kind == CallKind::gather || data.kind == CallKind::scatter) count = data.count * ranks;
  // A dynamic call's output is yet to be made. The other ranks are taken to send as much as this one.
  if (data.kind == CallKind::all_gather && call.signature.counts == Counts::dynamic) count *= ranks;
  return count * static_cast<std::int64_t>(size_of(data.dtype));
}

}  // namespace

struct TimeEstimator::Record {
  std::mutex mutex;
  std::vector<EstimatedCall> calls;
};

TimeEstimator::TimeEstimator() : record_(std::make_shared<Record>()) {}

Group TimeEstimator::shadow(const Group& group, const DimTopology& topology) const {
  return shadow(DeviceMesh(group, {group.size()}), MeshTopology{topology}).group();
}

DeviceMesh TimeEstimator::shadow(const DeviceMesh& mesh, const MeshTopology& topology) const {
  if (std::ssize(topology) != mesh.ndim()) {
    reject("shadow: the topology has {} dimensions, but {} has {}", topology.size(), mesh, mesh.ndim());
  }
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    mesh::check_topology(topology[dim]);
    if (topology[dim].size == mesh.size(dim)) continue;
    reject("shadow: the topology has size={} in dimension {}, which must be {}", topology[dim].size, dim,
           mesh.size(dim));
  }
  const Group& real = mesh.state_->root_state->world();
  // Every setting is given, since the real world's options may have overridden a variable that cannot work.
  const InitOptions options{.init_method = "env://",
                            .rank = real.rank(),
                            .world_size = real.size(),
                            .backend = fake_backend,
                            .transport = "auto",
                            .trace_dir = Access::core_of(real).world.limits().trace_dir};
  const auto rank_topology = std::make_shared<const RankTopology>(mesh.ranks(), topology);
  const auto observe = [rank_topology, record = record_](const Call& call, const auto& members) {
    if (members.size() == 1 || call.signature.counts == Counts::rejected) return;
    EstimatedCall seen{.kind = call.collective.kind,
                       .bytes = priced_bytes(call, members.size()),
                       .topology = rank_topology->among(members.world_ranks)};
    seen.cost = call_cost(seen.kind, static_cast<double>(seen.bytes), seen.topology);
    const std::lock_guard lock(record->mutex);
    record->calls.push_back(seen);
  };
  const LoopRef loop(Access::core_of(real).scheduler->loop());
  // A fake world is ready at once.
  const Group world = detail::start_world(loop, options, bootstrap::RankSource::launcher, observe).wait();
  return DeviceMesh::from_ranks(world, mesh.shape(), mesh.ranks(), mesh.names());
}

std::vector<EstimatedCall> TimeEstimator::calls() const {
  const std::lock_guard lock(record_->mutex);
  return record_->calls;
}

Microseconds TimeEstimator::total() const {
  Microseconds sum{};
  for (const EstimatedCall& call : calls()) sum += call.cost;
  return sum;
}

void TimeEstimator::clear() const {
  const std::lock_guard lock(record_->mutex);
  record_->calls.clear();
}

}  // namespace tutti
