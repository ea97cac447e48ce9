// The members of `Group` through which a service watches it.
#include "base/raise.hpp"
#include "group/call_launcher.hpp"

namespace tutti {
namespace {

runtime::Trace trace_of(const detail::GroupCore& group) {
  const runtime::Scheduler::Lock lock(*group.scheduler);
  return group.world.trace("asked for");
}

}  // namespace

void Group::on_stall(std::function<void(const Stall&)> hook, Timeout after) const {
  if (after.limit()) detail::checked_timeout(after.limit().value_or(Duration()), "after");
  const runtime::Scheduler::Lock lock(*Access::core_of(*this).scheduler);
  if (core_->communicator->lifecycle.is_closing()) return;
  reporting_shortage([&] {
    using Hook = runtime::Watchdog::StallHook;
    // NOLINTNEXTLINE(performance-move-const-arg): the hook is moved.
    core_->communicator->set_stall_hook(hook ? std::make_shared<Hook>(Hook{std::move(hook), after.limit()}) : nullptr);
  });
}

void Group::on_call(std::function<void(const FinishedCall&)> hook) const {
  const runtime::Scheduler::Lock lock(*Access::core_of(*this).scheduler);
  if (core_->scheduler->is_stopped()) return;
  reporting_shortage([&] { core_->world.telemetry().set_call_hook(std::move(hook)); });
}

Metrics Group::metrics() const {
  const runtime::Scheduler::Lock lock(*Access::core_of(*this).scheduler, runtime::Scheduler::keep_fast_calls);
  return reporting_shortage([this] { return core_->world.telemetry().metrics.snapshot(); });
}

void Group::on_log(std::function<void(const LogRecord&)> hook) const {
  const runtime::Scheduler::Lock lock(*Access::core_of(*this).scheduler);
  if (!core_->scheduler->is_stopped())
    reporting_shortage([&] { core_->world.telemetry().set_log_hook(std::move(hook)); });
}

std::string Group::trace() const {
  return reporting_shortage([this] { return runtime::json_of(trace_of(Access::core_of(*this))); });
}

std::string Group::dump_trace(std::string_view folder) const {
  const detail::GroupCore& core = Access::core_of(*this);
  const std::string_view chosen = folder.empty() ? core.world.limits().trace_dir : folder;
  if (chosen.empty()) reject("dump_trace: give a folder, or set TUTTI_TRACE_DIR");
  return reporting_shortage([&] { return runtime::write_trace(trace_of(core), std::string(chosen)); });
}

}  // namespace tutti
