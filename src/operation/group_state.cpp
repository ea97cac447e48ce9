#include "operation/group_state.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/text.hpp"

namespace tutti::runtime {
namespace {

/// A message gives the world's numbers for no more ranks than this.
constexpr std::size_t most_translated_ranks = 8;

/// Whether `calls_completed` counts a call with this key and number.
bool counts_as_step(std::uint64_t key, std::int64_t number) noexcept { return key == 0 && number != unnumbered; }

}  // namespace

std::shared_ptr<Failure> GroupState::refusal() const noexcept {
  if (failure() || !lifecycle.is_closing()) return failure();
  return make_failure(errc::invalid_argument, "the group is closed");
}

std::vector<int> GroupState::global_ranks_of(const std::vector<int>& ranks) const {
  std::vector<int> global;
  for (const int rank : ranks) {
    if (rank >= 0 && rank < members.size()) global.push_back(members.world_ranks[rank]);
  }
  std::ranges::sort(global);
  return global;
}

std::string GroupState::with_place(const std::string& message, const std::vector<int>& ranks,
                                   bool ends_with_reason) const {
  if (members.context == 0) return message;
  std::vector<std::string> translations;
  for (const int rank : ranks) {
    if (rank < 0 || rank >= members.size() || members.world_ranks[rank] == rank) continue;
    translations.push_back(fmt::format("rank {} is world rank {}", rank, members.world_ranks[rank]));
    if (translations.size() == most_translated_ranks) break;
  }
  const std::string place =
      fmt::format("in '{}'{}{}", label->name, translations.empty() ? "" : ", where ", joined(translations));
  return ends_with_reason ? fmt::format("{}: {}", place, message) : fmt::format("{} ({})", message, place);
}

Error GroupState::attributed(const Error& error) const {
  return {code_of(error), with_place(error.message(), error.ranks(), error.code() == errc::aborted), error.ranks(),
          label->name, global_ranks_of(error.ranks())};
}

std::shared_ptr<Failure> GroupState::make_failure(errc code, const char* message) const noexcept {
  try {
    return make_failure(Error(code, message));
  } catch (const std::bad_alloc&) {
    return scheduler.shortage();
  }
}

void GroupState::record_refusal(const CallSummary& call, const std::shared_ptr<Failure>& refusal) noexcept {
  telemetry.count_call(*label, counts, call, 0, call.began, code_of(refusal->error));
  if (failure()) lifecycle.note_failed_call(failure());
}

/// A call that was rejected has thrown already. The call that takes its place may succeed, and then has no `failure`.
[[gnu::noinline]] void GroupState::record_failure(const CallSummary& call, TimeSource::Tick ended,
                                                  const std::shared_ptr<Failure>& failure) noexcept {
  const errc rejection =
      call.signature.digest == native::rejected_as_exhausted ? errc::exhausted : errc::invalid_argument;
  const bool is_rejected = call.signature.counts == Counts::rejected;
  telemetry.count_call(*label, counts, call, 0, ended, is_rejected ? rejection : code_of(failure->error));
  if (!failure) return;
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
