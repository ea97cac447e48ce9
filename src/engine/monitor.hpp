#pragma once

#include <tutti/monitoring.hpp>

#include <functional>

#include "engine/trace.hpp"

namespace tutti::engine {

class Engine;

/// What a world tells its user without being asked: the log, and a trace when a group fails. Members need the engine's
/// lock unless they say otherwise.
class Monitor {
 public:
  using LogHook = std::function<void(const LogRecord&)>;

  /// With no `trace_dir`, a failure writes nothing.
  Monitor(Engine& engine, std::size_t trace_calls, std::string trace_dir)
      : recorder(trace_calls), engine_(engine), trace_dir_(std::move(trace_dir)) {}

  void set_log_hook(LogHook hook);
  void log(LogLevel level, const std::string& group, std::string message);

  /// Names the world and this rank in its traces.
  void identify(std::uint64_t world, int rank, int world_size) noexcept;
  [[nodiscard]] Trace trace(std::string reason) const;
  [[nodiscard]] const std::string& trace_dir() const noexcept { return trace_dir_; }

  /// Takes a trace for a group's failure, unless one has been taken or none is wanted. It is written when the result
  /// is destroyed, which should be without the lock. It only reads the engine.
  [[nodiscard]] std::shared_ptr<void> trace_failure(std::uint64_t context, const Error& error);

  Recorder recorder;

 private:
  Engine& engine_;
  const std::string trace_dir_;
  std::shared_ptr<LogHook> log_hook_;
  std::uint64_t world_ = 0;
  int rank_ = 0;
  int world_size_ = 1;
  std::vector<std::uint64_t> traced_;  // The groups that have failed most recently.
};

}  // namespace tutti::engine
