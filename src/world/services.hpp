#pragma once

#include "fault/failure_tracer.hpp"
#include "fault/messenger.hpp"
#include "runner/services.hpp"

namespace tutti::runtime {

/// A world's settings that are not per group.
struct Limits {
  std::int64_t max_pending;
  std::int64_t max_object_bytes;
  std::int64_t fusion_bytes;
  std::int64_t trace_calls;
  std::string trace_dir;
};

/// What the groups of one world share.
struct WorldServices {
  WorldServices(Scheduler& owner, Limits given)
      : scheduler(owner),
        limits(std::move(given)),
        telemetry(owner, limits.trace_calls),
        tracer(owner, telemetry, groups, limits.trace_dir) {}

  Scheduler& scheduler;
  const Limits limits;
  GroupLists groups;
  Telemetry telemetry;
  FailureTracer tracer;
  Messenger messenger;
  /// Keeps even an idle world making passes, while a peer waits for it to resume a connection.
  std::optional<PendingWork> healing;
  /// The network, and what moves data over it. Null in a fake world, and once the scheduler has stopped.
  const RunnerServices* data = nullptr;
};

}  // namespace tutti::runtime
