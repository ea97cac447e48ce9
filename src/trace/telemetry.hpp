#pragma once

#include <tutti/monitoring.hpp>

#include <functional>

#include "scheduler/scheduler.hpp"
#include "trace/trace.hpp"

namespace tutti::runtime {

/// What a world records of itself: the log, and the flight recorder. It needs the scheduler's lock.
class Telemetry {
 public:
  using LogHook = std::function<void(const LogRecord&)>;

  Telemetry(Scheduler& scheduler, std::size_t trace_calls) : recorder(trace_calls), scheduler_(scheduler) {}

  void set_log_hook(LogHook hook);
  void log(LogLevel level, const std::string& group, std::string message);
  /// Keeps a warning for the first log hook, since none can be set until start-up has ended.
  void keep_start_up_warning(std::string message) noexcept { start_up_warning_ = std::move(message); }

  /// Names the world and this rank in its traces.
  void identify(std::uint64_t world, int rank, int world_size) noexcept;
  /// A trace that is taken now, and has no groups or calls as yet.
  [[nodiscard]] Trace begin_trace(std::string reason) const;

  FlightRecorder recorder;

 private:
  Scheduler& scheduler_;
  std::shared_ptr<LogHook> log_hook_;
  std::string start_up_warning_;
  std::uint64_t world_ = 0;
  int rank_ = 0;
  int world_size_ = 1;
};

}  // namespace tutti::runtime
