#include <tutti/time_estimator.hpp>

#include <algorithm>

#include "base/raise.hpp"
#include "kernels/float_mode.hpp"
#include "mesh/steps.hpp"

namespace tutti {
namespace {

/// What each of `ranks` gives to the long all-gather.
std::int64_t long_share_bytes(int ranks) { return std::max<std::int64_t>((std::int64_t{4} << 20) / ranks, 2); }

/// The median time of an all-gather to which each rank gives `bytes`.
asio::awaitable<double> all_gather_us(Group group, std::int64_t bytes, int rounds, CallOptions options) {
  const Tensor all = Tensor::zeros({bytes * group.size()}, DType::u8);
  const Tensor own = Tensor::zeros({bytes}, DType::u8);
  co_await group.all_gather(
      all, own, {.timeout = options.timeout, .key = options.key, .site = options.site});  // Connects, and maps pages.
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) {
    const auto start = std::chrono::steady_clock::now();
    co_await group.all_gather(all, own, {.timeout = options.timeout, .key = options.key, .site = options.site});
    times.push_back(Microseconds(std::chrono::steady_clock::now() - start).count());
  }
  std::ranges::sort(times);
  co_return times[times.size() / 2];
}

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

asio::awaitable<MeshTopology> measure_topology(DeviceMesh mesh, CallOptions options) {
  if (!mesh.coordinate()) reject("measure_topology: this rank is outside {}", mesh);

  const Tensor times = Tensor::zeros({mesh.ndim(), 2}, DType::f64);
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    if (mesh.size(dim) == 1) continue;
    const double short_us = co_await all_gather_us(mesh.group(dim), 1, 31, options);
    const double long_us = co_await all_gather_us(mesh.group(dim), long_share_bytes(mesh.size(dim)), 5, options);
    times.at<double>(dim, 0) = short_us;
    times.at<double>(dim, 1) = long_us;
  }
  for (const Group& group : mesh.groups()) {
    co_await group.all_reduce(
        times, {.op = ReduceOp::max, .timeout = options.timeout, .key = options.key, .site = options.site});
  }

  co_return topology_from(times, mesh);
}

}  // namespace tutti
