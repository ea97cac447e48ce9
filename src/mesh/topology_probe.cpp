#include <tutti/time_estimator.hpp>

#include <algorithm>

#include "base/clock.hpp"
#include "base/raise.hpp"
#include "kernels/float_mode.hpp"
#include "mesh/steps.hpp"

namespace tutti {
namespace {

/// What each of `ranks` gives to the long all-gather.
std::int64_t long_share_bytes(int ranks) { return std::max<std::int64_t>((std::int64_t{4} << 20) / ranks, 2); }

/// How many short and long all-gathers are timed. One more comes first, to connect and to map pages.
constexpr std::size_t short_rounds = 31;
constexpr std::size_t long_rounds = 5;

/// `times` has the microseconds of a short and a long all-gather for each dimension.
MeshTopology topology_from(const Tensor& times, const DeviceMesh& mesh) {
  const kernels::DefaultFloatMode mode;  // Every rank must get the same figures.
  MeshTopology topology = assumed_topology(mesh.shape());
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    // With one size of group, the latency of a call cannot be told from that of its hops.
    topology[dim].call_latency = {};
    const double hops = mesh.size(dim) - 1;
    if (hops == 0) continue;
    const double short_us = times.at<double>(dim, 0);
    const double long_us = times.at<double>(dim, 1);
    const std::chrono::duration<double> moving = Microseconds(std::max({long_us - short_us, long_us / 10, 1e-3}));
    topology[dim].hop_latency = Microseconds(short_us / hops);
    topology[dim].bandwidth_gib_per_s =
        hops * static_cast<double>(long_share_bytes(mesh.size(dim))) / mesh::gibibyte / moving.count();
  }
  return topology;
}

}  // namespace

detail::TopologyProbe::TopologyProbe(DeviceMesh mesh, const CallOptions& options)
    : mesh_(std::move(mesh)), options_(options) {
  if (!mesh_.coordinate()) reject("measure_topology: this rank is outside {}", mesh_);
  medians_ = Tensor::zeros({mesh_.ndim(), 2}, DType::f64);
}

std::optional<Work> detail::TopologyProbe::start_next() {
  if (std::optional<Work> all_gather = start_next_all_gather()) return all_gather;
  if (reduced_ == mesh_.ndim()) return std::nullopt;
  return mesh_.group(reduced_++)
      .all_reduce(medians_,
                  {.op = ReduceOp::max, .timeout = options_.timeout, .key = options_.key, .site = options_.site});
}

/// `measured_` counts the medians that are known, two for each dimension.
std::optional<Work> detail::TopologyProbe::start_next_all_gather() {
  if (started_) times_.push_back(Microseconds(Clock::now() - *std::exchange(started_, std::nullopt)).count());
  if (times_.size() > (measured_ % 2 == 0 ? short_rounds : long_rounds)) {
    std::sort(times_.begin() + 1, times_.end());
    medians_.span<double>()[measured_++] = times_[times_.size() / 2];
    times_.clear();
  }
  while (measured_ < 2 * mesh_.ndim() && mesh_.size(measured_ / 2) == 1) measured_ += 2;
  if (measured_ == 2 * mesh_.ndim()) return std::nullopt;

  const Group& group = mesh_.group(measured_ / 2);
  if (times_.empty()) {
    const std::int64_t bytes = measured_ % 2 == 0 ? 1 : long_share_bytes(group.size());
    all_ = Tensor::zeros({bytes * group.size()}, DType::u8);
    own_ = Tensor::zeros({bytes}, DType::u8);
  }
  started_ = Clock::now();
  return group.all_gather(all_, own_, {.timeout = options_.timeout, .key = options_.key, .site = options_.site});
}

MeshTopology detail::TopologyProbe::topology() const { return topology_from(medians_, mesh_); }

}  // namespace tutti
