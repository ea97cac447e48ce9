#pragma once

#include <tutti/monitoring.hpp>

#include <functional>

#include "fault/diagnosis.hpp"
#include "fault/messenger.hpp"
#include "operation/group_sink.hpp"

namespace tutti::runtime {

/// Looks into the calls of one group that are late or differ: it asks the other ranks, then reports or fails them.
class Watchdog {
 public:
  using StallHook = std::function<void(const Stall&)>;

  Watchdog(GroupSink& group, const Messenger& messenger) noexcept : group_(group), messenger_(messenger) {}

  /// Has the calls that start from now on reported to `hook` after `delay`, or else halfway to their deadlines.
  void set_stall_hook(StallHook hook, std::optional<Duration> delay);

  /// The present time, as precisely as a call with this timeout needs it.
  [[nodiscard]] Instant start_of(Duration timeout, TimeSource::Tick now) const noexcept;
  /// A time by which a call that starts must be watched.
  [[nodiscard]] Instant first_look(Duration timeout, Instant start) const noexcept {
    return after(start, std::min(timeout / 2, stall_delay_.value_or(timeout)));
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
  void on_reply(int rank, StatusReply reply);
  /// Acts on the queries that have no more replies to wait for.
  void review(Instant now);

 private:
  /// A request that has gone to the other members, and their replies.
  struct StatusQuery {
    Operation* subject = nullptr;  // Null if there is no query.
    std::uint64_t id = 0;
    Instant ends;  // Whoever has not replied by then is taken to be unable to.
    StatusReplies replies;
    std::vector<int> awaited;
  };

  bool extend_if_moving(Operation& operation, Instant now) const noexcept;
  void end_queries_about(const Operation& operation) noexcept;
  StatusQuery ask(Operation& subject, Instant ends);
  bool is_over(StatusQuery& query, Instant now);
  void report_stall(Instant now);

  GroupSink& group_;
  const Messenger& messenger_;
  std::shared_ptr<StallHook> stall_hook_;
  std::optional<Duration> stall_delay_;
  std::uint64_t last_id_ = 0;
  StatusQuery stall_query_;
  StatusQuery failure_query_;  // About the call that is about to fail the group.
  std::optional<Error> mismatch_;
};

}  // namespace tutti::runtime
