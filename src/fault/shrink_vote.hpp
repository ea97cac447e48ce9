#pragma once

#include <deque>
#include <functional>

#include "fault/messenger.hpp"
#include "fault/paxos.hpp"
#include "operation/group_sink.hpp"

namespace tutti::runtime {

/// Runs a group's `MembershipPaxos` over the control plane, for the calls of `shrink` that wait for it.
class ShrinkVote final : public Deferred {
 public:
  /// Gets the result under the scheduler's lock, just before its task finishes. What it throws is the task's failure.
  using OnDecided = std::function<void(const Survivors&)>;

  ShrinkVote(GroupSink& group, const Messenger& messenger)
      : group_(group), messenger_(messenger), paxos_(group.members) {}

  /// The first half of a call of `shrink`. If it throws, it has not taken `task`.
  void add_waiter(Task& task, OnDecided on_decided);
  /// The second half. A call made while another is waiting shares its result, and its arguments are not used.
  /// The result has the least `progress` of the survivors.
  void start(const std::vector<int>& excluded, Duration timeout, std::int64_t progress);
  [[nodiscard]] bool is_waiting() const noexcept { return !waiters_.empty(); }
  /// Fails the calls that are waiting, and tells the other members so.
  void give_up(const Error& why);
  /// Fails them with no word to the other members, and no need of memory.
  void abandon(const std::shared_ptr<Failure>& failure) noexcept;

  void on_vote(int rank, PaxosState vote);
  /// Takes further steps if it can, since a member has left or time has passed.
  void reconsider();

 private:
  struct PendingShrink {
    Task* task;
    OnDecided on_decided;
  };

  void run_deferred() override;
  void publish_vote();
  void time_out();
  void finish_oldest(std::shared_ptr<Failure> failure) noexcept;
  void finish_waiters(const std::optional<Error>& error);

  GroupSink& group_;
  const Messenger& messenger_;
  MembershipPaxos paxos_;
  std::deque<std::shared_ptr<PendingShrink>> waiters_;  // Shared, so that destroying one later needs no memory.
  Duration timeout_{};
  Instant deadline_ = never;
};

}  // namespace tutti::runtime
