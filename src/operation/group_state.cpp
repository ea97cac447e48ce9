#include "operation/group_state.hpp"

namespace tutti::runtime {
namespace {

/// Whether `calls_completed` counts a call with this key and number.
bool counts_as_step(std::uint64_t key, std::int64_t number) noexcept { return key == 0 && number != unnumbered; }

}  // namespace

std::shared_ptr<Failure> GroupState::refusal() const noexcept {
  if (failure() || !lifecycle.is_closing()) return failure();
  return scheduler.make_failure(errc::invalid_argument, "the group is closed");
}

void GroupState::record_failure(const CallSummary& call, const std::shared_ptr<Failure>& failure) noexcept {
  ++counters.failed_calls;
  if (counts_as_step(call.key, call.number)) first_failed_call_ = std::min(first_failed_call_, call.number);
  lifecycle.note_failed_call(failure);
}

std::int64_t GroupState::calls_completed() const noexcept {
  for (const Operation& operation : pending) {
    if (counts_as_step(operation.call.key, operation.number)) return std::min(operation.number, first_failed_call_);
  }
  return std::min(calls_made(), first_failed_call_);
}

Trace trace_of_pending(const Telemetry& telemetry, const GroupLists& groups, std::string reason) {
  Trace trace = telemetry.begin_trace(std::move(reason));
  for (const GroupState& group : groups.open) {
    const std::shared_ptr<Failure>& failure = group.failure();
    trace.open_groups.push_back({.label = group.label,
                                 .calls_made = group.calls_made(),
                                 .error = failure ? std::optional(failure->error) : std::nullopt});
    for (const Operation& operation : group.pending)
      trace.calls.emplace_back().describe(group.label, operation.summary());
  }
  return trace;
}

}  // namespace tutti::runtime
