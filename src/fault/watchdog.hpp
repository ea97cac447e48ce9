#pragma once

#include <tutti/monitoring.hpp>

#include <functional>
#include <list>
#include <set>

#include "fault/diagnosis.hpp"
#include "fault/messenger.hpp"
#include "operation/group_sink.hpp"

namespace tutti::runtime {

/// Looks into the calls of one group that are late or differ: it asks the other ranks, then reports or fails them.
class Watchdog {
 public:
  /// Has calls reported to `function` after `delay`, or else halfway to their deadlines.
  struct StallHook {
    std::function<void(const Stall&)> function;
    std::optional<Duration> delay;
  };

  Watchdog(GroupSink& group, const Messenger& messenger) noexcept : group_(group), messenger_(messenger) {}

  /// `hook`, which may be null, serves the calls that start from now on.
  void set_stall_hook(std::shared_ptr<StallHook> hook) noexcept;
  [[nodiscard]] const std::shared_ptr<StallHook>& stall_hook() const noexcept { return stall_hook_; }

  /// The present time, as precisely as a call with this timeout needs it.
  [[nodiscard]] Instant start_of(Duration timeout, TimeSource::Tick now) const noexcept;
  /// A time by which a call that starts must be watched.
  [[nodiscard]] Instant first_look(Duration timeout, Instant start) const noexcept {
    const Duration delay = stall_hook_ ? stall_hook_->delay.value_or(timeout) : timeout;
    return std::min(after(start, std::min(timeout / 2, delay)), group_.scope_time.halfway);
  }
  /// Starts the clock of a call, and returns when `expire` should first see it.
  Instant watch(Operation& operation, Duration timeout, Instant start) const noexcept;
  /// Forgets a call that has finished.
  void forget(const Operation& operation) noexcept {
    if (stall_query_.subject == &operation || failure_query_.subject == &operation) [[unlikely]] {
      end_queries_about(operation);
    }
  }

  void expire(Instant now);
  void on_mismatch(Operation& operation, const Error& found);
  void on_reply(int rank, const StatusReply& reply);
  /// Acts on the queries that have no more replies to wait for.
  void review(Instant now);

 private:
  /// A request that has gone to the other members, and their replies.
  struct StatusQuery {
    Operation* subject = nullptr;  // Null if there is no query.
    StatusRequest request{};
    Instant ends;  // Whoever has not replied by then is taken to be unable to.
    StatusReplies replies;
    std::set<int> awaited;
  };

  /// A relayed reply, which may be the only answer to a query that this rank has yet to make.
  struct SharedReply {
    int rank;
    StatusReply reply;
    Instant heard_at;
  };

  /// Whether the call is due when its scope is, and so can neither be given more time nor fail alone.
  [[nodiscard]] bool ends_with_scope(const Operation& operation) const noexcept {
    return group_.members.is_scope && operation.deadline >= group_.scope_time.deadline;
  }
  bool extend_if_moving(Operation& operation, Instant now) const noexcept;
  void end_queries_about(const Operation& operation) noexcept;
  StatusQuery ask(Operation& subject, Instant ends);
  bool take_reply(StatusQuery& query, int rank, const StatusReply& reply) const;
  void forget_old_replies(Instant now) noexcept;
  [[nodiscard]] Findings findings_of(const StatusQuery& query) const;
  bool is_over(StatusQuery& query, Instant now);
  void report_stall(Instant now);

  GroupSink& group_;
  const Messenger& messenger_;
  std::shared_ptr<StallHook> stall_hook_;
  std::uint64_t last_id_ = 0;
  StatusQuery stall_query_;
  StatusQuery failure_query_;  // About the call that is about to fail the group.
  std::optional<Error> mismatch_;
  std::list<SharedReply> shared_replies_;  // Oldest first.
};

}  // namespace tutti::runtime
