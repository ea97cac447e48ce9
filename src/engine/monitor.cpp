#include "engine/monitor.hpp"

#include "engine/communicator.hpp"

namespace tutti::runtime {

void Monitor::set_log_hook(LogHook hook) {
  if (log_hook_) engine_.dispose(std::move(log_hook_));
  log_hook_ = hook ? std::make_shared<LogHook>(std::move(hook)) : nullptr;
  if (!log_hook_ || start_up_warning_.empty()) return;
  log(LogLevel::warning, "world", start_up_warning_);
  start_up_warning_.clear();
}

void Monitor::log(LogLevel level, const std::string& group, std::string message) {
  if (!log_hook_) return;
  engine_.driver()->post([hook = log_hook_, record = LogRecord{level, group, std::move(message)}] { (*hook)(record); });
}

void Monitor::identify(std::uint64_t world, int rank, int world_size) noexcept {
  world_ = world;
  rank_ = rank;
  world_size_ = world_size;
}

Trace Monitor::trace(std::string reason) const {
  Trace trace = trace_of_pending(std::move(reason));
  recorder.copy(0, recorder.total(), trace.calls);
  return trace;
}

Trace Monitor::trace_of_pending(std::string reason) const {
  Trace trace{.world = world_,
              .rank = rank_,
              .world_size = world_size_,
              .reason = std::move(reason),
              .taken = std::chrono::system_clock::now(),
              .scale = TimeSource::Scale(engine_.time()),
              .overwritten = recorder.overwritten(),
              .open_groups = {},
              .calls = {}};
  engine_.directory().for_each_open([&](const Communicator& group) {
    const std::shared_ptr<Failure>& failure = group.failure();
    trace.open_groups.push_back({.label = group.label(),
                                 .calls_made = group.calls_made(),
                                 .error = failure ? std::optional(failure->error) : std::nullopt});
    for (const Operation& operation : group.pending()) group.describe(operation, trace.calls.emplace_back());
  });
  return trace;
}

}  // namespace tutti::runtime
