#include "engine/monitor.hpp"

#include <algorithm>

#include "engine/communicator.hpp"

namespace tutti::engine {

void Monitor::set_log_hook(LogHook hook) {
  if (log_hook_) engine_.dispose(std::move(log_hook_));
  log_hook_ = hook ? std::make_shared<LogHook>(std::move(hook)) : nullptr;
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
  Trace trace{.world = world_,
              .rank = rank_,
              .world_size = world_size_,
              .reason = std::move(reason),
              .taken = std::chrono::system_clock::now(),
              .scale = TimeSource::Scale(engine_.time()),
              .overwritten = recorder.overwritten(),
              .open_groups = {},
              .calls = recorder.records()};
  engine_.directory().for_each_open([&](const Communicator& group) {
    const std::shared_ptr<Failure>& failure = group.failure();
    trace.open_groups.push_back({.label = group.label(),
                                 .calls_made = group.calls_made(),
                                 .error = failure ? std::optional(failure->error) : std::nullopt});
    for (const Operation& operation : group.pending()) group.describe(operation, trace.calls.emplace_back());
  });
  return trace;
}

std::shared_ptr<void> Monitor::trace_failure(std::uint64_t context, const Error& error) {
  if (trace_dir_.empty() || engine_.is_stopped() || std::ranges::count(traced_, context) > 0) return nullptr;
  constexpr std::size_t most_remembered = 64;
  if (traced_.size() == most_remembered) traced_.erase(traced_.begin());
  traced_.push_back(context);
  Trace taken = trace(error.what());
  std::string name;
  for (Trace::Group& group : taken.open_groups) {
    if (group.label->context != context) continue;
    group.error = error;
    name = group.label->name;
  }
  const auto write = [this, name, inbox = engine_.inbox()](Trace* owned) {
    const std::unique_ptr<Trace> trace(owned);
    LogLevel level = LogLevel::info;
    std::string message;
    try {
      message = "wrote the trace " + write_trace(std::move(*trace), trace_dir_);
    } catch (const std::exception& failure) {
      level = LogLevel::error;
      message = failure.what();
    }
    inbox->post([this, level, name, message] { log(level, name, message); });
  };
  return std::shared_ptr<Trace>(new Trace(std::move(taken)), write);
}

}  // namespace tutti::engine
