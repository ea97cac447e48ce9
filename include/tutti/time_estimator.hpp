#pragma once

// The cost model, applied to a running job.

#include <tutti/cost_model.hpp>
#include <tutti/device_mesh.hpp>

namespace tutti {

namespace detail {

/// The calls of `measure_topology`, one at a time.
class TUTTI_API TopologyProbe {
 public:
  TopologyProbe(DeviceMesh mesh, const CallOptions& options);

  /// Starts the next call, as soon as the last has finished. Empty if there are no more.
  std::optional<Work> start_next();
  /// The result, once there are no more calls.
  [[nodiscard]] MeshTopology topology() const;

 private:
  std::optional<Work> start_next_all_gather();

  DeviceMesh mesh_;
  CallOptions options_;
  Tensor medians_;  // Microseconds of a short and a long all-gather, for each dimension.
  int measured_ = 0;
  int reduced_ = 0;
  Tensor all_;
  Tensor own_;
  std::vector<double> times_;
  std::optional<std::chrono::steady_clock::time_point> started_;
};

}  // namespace detail

#ifndef TUTTI_NO_ASIO
inline namespace TUTTI_BINDING {

/// Times all-gathers of a few bytes and of 4 MiB along each dimension. Every rank of the mesh must await it, and all
/// get the same result: that of the slowest. Unlike a collective, it makes its calls only while it is awaited.
inline asio::awaitable<MeshTopology> measure_topology(DeviceMesh mesh, CallOptions options = {}) {
  detail::TopologyProbe probe(std::move(mesh), options);
  while (const std::optional<Work> call = probe.start_next()) co_await *call;
  co_return probe.topology();
}

}  // namespace TUTTI_BINDING
#endif

/// A call that a `TimeEstimator` has seen, with the arguments and the result of `call_cost`.
struct EstimatedCall {
  CallKind kind = CallKind::barrier;
  std::int64_t bytes = 0;  ///< The larger of this rank's input and output, or of the root's.
  DimTopology topology{};
  Microseconds cost{};
};

/// Says what a stretch of calls would cost, without running them: make them on *shadows* of their groups and meshes,
/// and ask. Copies share one record, and any thread may use them.
///
/// A shadow has the `fake` backend, so its calls send nothing and their results are not the real ones. One rank may
/// make and use it alone, and the original may be fake too.
class TUTTI_API TimeEstimator {
 public:
  /// An estimator with an empty record.
  TimeEstimator();

  /// A group of the same size and rank, whose calls are priced by `topology`, as are those of its sub-groups.
  [[nodiscard]] Group shadow(const Group& group, const DimTopology& topology) const;
  /// A new root mesh of such groups. One that spans several dimensions has the worst figures of those.
  [[nodiscard]] DeviceMesh shadow(const DeviceMesh& mesh, const MeshTopology& topology) const;

  /// The calls that have been made, in that order. Those in a group of one rank are free, and are left out.
  [[nodiscard]] std::vector<EstimatedCall> calls() const;
  /// The sum of their costs, as if none overlapped.
  [[nodiscard]] Microseconds total() const;
  /// Forgets the calls.
  void clear() const;

 private:
  struct TUTTI_HIDDEN Record;

  std::shared_ptr<Record> record_;
};

}  // namespace tutti
