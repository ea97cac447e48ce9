#include "trace/telemetry.hpp"

namespace tutti::runtime {

void Telemetry::set_log_hook(LogHook hook) {
  scheduler_.destroy_after_unlock(std::move(log_hook_));
  log_hook_ = hook ? std::make_shared<LogHook>(std::move(hook)) : nullptr;
  if (!log_hook_ || start_up_warning_.empty()) return;
  log(LogLevel::warning, "world", start_up_warning_);
  start_up_warning_.clear();
}

void Telemetry::log(LogLevel level, const std::string& group, std::string message) {
  if (!log_hook_) return;
  scheduler_.post_to_loop(
      [hook = log_hook_, record = LogRecord{level, group, std::move(message)}] { (*hook)(record); });
}

void Telemetry::set_call_hook(CallHook hook) {
  scheduler_.destroy_after_unlock(std::move(call_hook_));
  call_hook_ = hook ? std::make_shared<CallHook>(std::move(hook)) : nullptr;
}

[[gnu::noinline]] void Telemetry::post_call_hook(const GroupLabel& group, const CallSummary& call, std::uint64_t bytes,
                                                 Duration duration, errc error) noexcept try {
  FinishedCall finished{.group = group.name,
                        .scope = group.scope_id,
                        .kind = call.signature.kind,
                        .key = call.key,
                        .bytes = bytes,
                        .site = call.site,
                        .began = std::chrono::system_clock::now() - duration,
                        .duration = duration,
                        .error = error == errc() ? std::error_code() : make_error_code(error)};
  scheduler_.post_to_loop([hook = call_hook_, record = std::move(finished)] { (*hook)(record); });
} catch (const std::bad_alloc&) {  // Only the report is lost.
}

void Telemetry::identify(std::uint64_t world, int rank, int world_size) noexcept {
  world_ = world;
  rank_ = metrics.events.rank = rank;
  world_size_ = world_size;
}

Trace Telemetry::begin_trace(std::string reason) const {
  return {.world = world_,
          .rank = rank_,
          .world_size = world_size_,
          .reason = std::move(reason),
          .taken = std::chrono::system_clock::now(),
          .scale = TimeSource::Scale(scheduler_.time()),
          .overwritten = recorder.overwritten(),
          .open_groups = {},
          .calls = {}};
}

}  // namespace tutti::runtime
