#pragma once

#include <tutti/monitoring.hpp>

#include <functional>
#include <tuple>

#include "scheduler/scheduler.hpp"
#include "trace/metrics_recorder.hpp"
#include "trace/trace.hpp"

namespace tutti::runtime {

/// What a world records of itself: the log, the metrics and the flight recorder. It needs the scheduler's lock.
class Telemetry {
 public:
  using LogHook = std::function<void(const LogRecord&)>;
  using CallHook = std::function<void(const FinishedCall&)>;

  Telemetry(Scheduler& scheduler, std::size_t trace_calls) : recorder(trace_calls), scheduler_(scheduler) {}

  /// The hooks, which a grown world shares with the one before.
  using Hooks = std::pair<std::shared_ptr<LogHook>, std::shared_ptr<CallHook>>;
  [[nodiscard]] Hooks hooks() const noexcept { return {log_hook_, call_hook_}; }
  void share_hooks(const Hooks& hooks) noexcept { std::tie(log_hook_, call_hook_) = hooks; }

  void set_log_hook(LogHook hook);
  void log(LogLevel level, const std::string& group, std::string message);
  /// Keeps a warning for the first log hook, since none can be set until start-up has ended.
  void keep_start_up_warning(std::string message) noexcept { start_up_warning_ = std::move(message); }

  void set_call_hook(CallHook hook);
  /// Counts a call that ends at the tick `ended`, and tells the hook. `error` is zero if it has succeeded.
  void count_call(const GroupLabel& group, CallCounts& counts, const CallSummary& call, std::uint64_t bytes,
                  TimeSource::Tick ended, errc error) noexcept {
    const Duration duration = tick_rate_.between(call.began, ended);
    counts.add(call.signature.kind, bytes, duration, error);
    if (call_hook_) [[unlikely]] {
      post_call_hook(group, call, bytes, duration, error);
    }
  }

  /// Names the world and this rank in its traces.
  void identify(std::uint64_t world, int rank, int world_size) noexcept;
  /// A trace that is taken now, and has no groups or calls as yet.
  [[nodiscard]] Trace begin_trace(std::string reason) const;

  FlightRecorder recorder;
  MetricsRecorder metrics;

 private:
  void post_call_hook(const GroupLabel& group, const CallSummary& call, std::uint64_t bytes, Duration duration,
                      errc error) noexcept;

  Scheduler& scheduler_;
  TimeSource::Rate tick_rate_{scheduler_.time()};
  std::shared_ptr<CallHook> call_hook_;
  std::shared_ptr<LogHook> log_hook_;
  std::string start_up_warning_;
  std::uint64_t world_ = 0;
  int rank_ = 0;
  int world_size_ = 1;
};

}  // namespace tutti::runtime
