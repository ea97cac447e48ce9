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

/// The time that a scope has for all its calls. Any other group has for ever.
struct ScopeTime {
  Duration timeout = Duration::max();
  TimeSource::Tick opened = 0;
  Instant halfway = never;
  Instant deadline = never;
};

/// What never changes of a group, apart from its members.
struct GroupIdentity {
  std::shared_ptr<const GroupLabel> label;
  CallCounts& counts;  ///< Where the metrics of its calls go.
  ScopeTime scope_time;
};

/// What one rank knows of one group: its members, its stage of life, and the calls that it has made. It needs the
/// scheduler's lock, but for reading the identity and the ranks, which never change.
class GroupState : public GroupIdentity, public Hook<Open>, public Hook<Timed> {
 public:
  GroupState(Scheduler& owner, Telemetry& its_telemetry, GroupLists& lists, GroupIdentity identity,
             Membership membership, Duration initial_timeout)
      : GroupIdentity(std::move(identity)),
        scheduler(owner),
        telemetry(its_telemetry),
        timeout(initial_timeout),
        lists_(lists) {
    static_cast<Membership&>(members) = std::move(membership);
  }
  GroupState(const GroupState&) = delete;
  GroupState& operator=(const GroupState&) = delete;

  [[nodiscard]] const std::shared_ptr<Failure>& failure() const noexcept { return lifecycle.failure(); }
  /// Why a new call cannot start. Null if it can.
  [[nodiscard]] std::shared_ptr<Failure> refusal() const noexcept;
  /// How long a call that starts now may take, unless its scope's deadline comes first.
  [[nodiscard]] Duration limit_for(std::optional<Duration> own_timeout) const noexcept {
    const Duration limit = own_timeout.value_or(timeout);
    return std::min(limit + std::min(extension, Duration::max() - limit), scope_time.timeout);
  }
  /// Whether this is a scope whose deadline has passed.
  [[nodiscard]] bool is_overdue() const noexcept {
    return members.is_scope && TimeSource::may_span(scope_time.opened, scheduler.tick_of_pass(), scope_time.timeout) &&
           scheduler.time().now() >= scope_time.deadline;
  }

  /// The world's numbers for `ranks`, ascending. They may come from a peer, so any that is no member is left out.
  [[nodiscard]] std::vector<int> global_ranks_of(const std::vector<int>& ranks) const;
  /// `message`, which names `ranks`, with words such as "in 'tp', where rank 1 is world rank 3". They come last, unless
  /// it ends with a user's own reason. The group that `init` gave needs none.
  [[nodiscard]] std::string with_place(const std::string& message, const std::vector<int>& ranks,
                                       bool ends_with_reason = false) const;
  /// `error` as the user gets it from this group: with the group's name, and the world's ranks.
  [[nodiscard]] Error attributed(const Error& error) const;
  [[nodiscard]] std::shared_ptr<Failure> make_failure(const Error& error) const {
    return std::make_shared<Failure>(attributed(error));
  }
  /// A new failure, or the scheduler's `shortage` if there is no memory for one.
  [[nodiscard]] std::shared_ptr<Failure> make_failure(errc code, const char* message) const noexcept;

  /// Counts a call that starts, and returns its number.
  std::int64_t record_start(CallKind kind, std::uint64_t key) noexcept {
    ++counters.calls;
    ++counters.pending;
    return is_point_to_point(kind) ? unnumbered : numbers_.take(key);
  }
  /// Counts a call of `bytes` that ends, and puts it in the flight recorder. `failure` is null if it has succeeded.
  void record_finish(const CallSummary& call, std::uint64_t bytes, const std::shared_ptr<Failure>& failure) noexcept {
    TUTTI_ASSERT(counters.pending > 0);
    --counters.pending;
    const TimeSource::Tick ended = std::max(scheduler.tick_of_pass(), call.began);
    const errc error = failure ? code_of(failure->error) : errc();
    if (CallRecord* record = telemetry.recorder.next()) {
      record->describe(label, call);
      record->ended = ended;
      record->error = error;
    }
    if (failure || call.signature.counts == Counts::rejected) [[unlikely]] {
      return record_failure(call, ended, failure);
    }
    telemetry.count_call(*label, counts, call, bytes, ended, errc());
  }
  /// Counts a call that cannot start, because of `refusal`.
  void record_refusal(const CallSummary& call, const std::shared_ptr<Failure>& refusal) noexcept;
  /// How many collectives have been made with `key`, or `unnumbered` if that key is not counted.
  [[nodiscard]] std::int64_t calls_made(std::uint64_t key = 0) const noexcept { return numbers_.made(key); }
  /// How many collectives with key 0 have succeeded before the first that has not.
  [[nodiscard]] std::int64_t calls_completed() const noexcept;

  /// Puts the group in `GroupLists::timed`.
  void keep_time() noexcept {
    if (!Hook<Timed>::is_linked()) lists_.timed.push_back(*this);
  }
  void log(LogLevel level, std::string message) const { telemetry.log(level, label->name, std::move(message)); }

  Scheduler& scheduler;
  Telemetry& telemetry;
  native::GroupView members;
  Lifecycle lifecycle;
  List<Operation> pending;  ///< The operations, in the order in which they were made.
  Counters counters;
  Duration timeout;
  Duration extension{};  ///< Added to the timeout of each call that starts.

 protected:
  ~GroupState() = default;

 private:
  void record_failure(const CallSummary& call, TimeSource::Tick ended,
                      const std::shared_ptr<Failure>& failure) noexcept;

  GroupLists& lists_;
  CallNumbers numbers_;
  std::int64_t first_failed_call_ = std::numeric_limits<std::int64_t>::max();
};

/// A trace with the open groups and their pending calls. It lacks the finished calls, which may be a million.
Trace trace_of_pending(const Telemetry& telemetry, const GroupLists& groups, std::string reason);

}  // namespace tutti::runtime
