#pragma once

#include <tutti/counters.hpp>

#include <limits>

#include "base/error_context.hpp"
#include "native/group_view.hpp"
#include "operation/lifecycle.hpp"
#include "operation/operation.hpp"
#include "trace/telemetry.hpp"

namespace tutti::runtime {

class GroupState;

// Tags of the lists that a group may be in.
struct Open;
struct Timed;

/// A world's groups.
struct GroupLists {
  List<GroupState, Open> open;
  List<GroupState, Timed> timed;  ///< Those that have a call pending, or something else that can expire.
};

/// What one rank knows of one group: its members, its stage of life, and the calls that it has made. It needs the
/// scheduler's lock, but for reading the label and the ranks, which never change.
class GroupState : public Hook<Open>, public Hook<Timed> {
 public:
  GroupState(Scheduler& owner, Telemetry& telemetry, GroupLists& lists, std::shared_ptr<const GroupLabel> own_label,
             Membership membership, Duration initial_timeout)
      : scheduler(owner), label(std::move(own_label)), timeout(initial_timeout), telemetry_(telemetry), lists_(lists) {
    static_cast<Membership&>(members) = std::move(membership);
  }
  GroupState(const GroupState&) = delete;
  GroupState& operator=(const GroupState&) = delete;

  [[nodiscard]] const std::shared_ptr<Failure>& failure() const noexcept { return lifecycle.failure(); }
  /// Why a new call cannot start. Null if it can.
  [[nodiscard]] std::shared_ptr<Failure> refusal() const noexcept;
  /// How long a call that starts now may take.
  [[nodiscard]] Duration limit_for(std::optional<Duration> own_timeout) const noexcept {
    const Duration limit = own_timeout.value_or(timeout);
    return limit + std::min(extension, Duration::max() - limit);
  }

  /// Counts a call that starts, and returns its number.
  std::int64_t record_start(CallKind kind, std::uint64_t key) noexcept {
    ++counters.calls;
    ++counters.pending;
    return is_point_to_point(kind) ? unnumbered : numbers_.take(key);
  }
  /// Counts a call that ends, and puts it in the flight recorder. `failure` is null if it has succeeded.
  void record_finish(const CallSummary& call, const std::shared_ptr<Failure>& failure) noexcept {
    TUTTI_ASSERT(counters.pending > 0);
    --counters.pending;
    if (CallRecord* record = telemetry_.recorder.next()) {
      record->describe(label, call);
      record->ended = std::max(scheduler.tick_of_pass(), call.began);
      record->error = errc();
      if (failure) record->error = code_of(failure->error);
    }
    if (failure) [[unlikely]] {
      record_failure(call, failure);
    }
  }
  /// How many collectives have been made with `key`, or `unnumbered` if that key is not counted.
  [[nodiscard]] std::int64_t calls_made(std::uint64_t key = 0) const noexcept { return numbers_.made(key); }
  /// How many collectives with key 0 have succeeded before the first that has not.
  [[nodiscard]] std::int64_t calls_completed() const noexcept;

  /// Puts the group in `GroupLists::timed`.
  void keep_time() noexcept {
    if (!Hook<Timed>::is_linked()) lists_.timed.push_back(*this);
  }
  void log(LogLevel level, std::string message) const { telemetry_.log(level, label->name, std::move(message)); }

  Scheduler& scheduler;
  native::GroupView members;
  const std::shared_ptr<const GroupLabel> label;
  Lifecycle lifecycle;
  List<Operation> pending;  ///< The operations, in the order in which they were made.
  Counters counters;
  Duration timeout;
  Duration extension{};  ///< Added to the timeout of each call that starts.

 protected:
  ~GroupState() = default;

 private:
  void record_failure(const CallSummary& call, const std::shared_ptr<Failure>& failure) noexcept;

  Telemetry& telemetry_;
  GroupLists& lists_;
  CallNumbers numbers_;
  std::int64_t first_failed_call_ = std::numeric_limits<std::int64_t>::max();
};

/// A trace with the open groups and their pending calls. It lacks the finished calls, which may be a million.
Trace trace_of_pending(const Telemetry& telemetry, const GroupLists& groups, std::string reason);

}  // namespace tutti::runtime
