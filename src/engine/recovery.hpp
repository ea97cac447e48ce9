#pragma once

#include <deque>
#include <functional>

#include "engine/engine.hpp"
#include "fault/paxos.hpp"

namespace tutti::runtime {

/// Runs a group's `MembershipPaxos` over the control links, for the calls of `shrink` that wait for it.
class Recovery final : public Deferred {
 public:
  /// Runs under the engine's lock, just before its task finishes. What it throws is the task's failure.
  using Conclude = std::function<void(const Survivors&)>;

  explicit Recovery(Communicator& group);

  /// A call of `shrink` does these two. One made while another is waiting shares its result, and its arguments are not
  /// used.
  void add_waiter(Task& task, Conclude conclude);
  void start(const std::vector<int>& excluded, Duration timeout);
  [[nodiscard]] bool is_waiting() const noexcept { return !waiters_.empty(); }
  /// Fails those that are.
  void give_up(const Error& why);
  /// The same with no word to peers, and no need of memory.
  void abandon(const std::shared_ptr<Failure>& failure) noexcept;

  void on_vote(int rank, PaxosState vote);
  /// A member has left, or time has passed.
  void reconsider();

 private:
  struct Waiter {
    Task* task;
    Conclude conclude;
  };

  void run_deferred() override;
  void publish_vote();
  void time_out();
  void finish_oldest(std::shared_ptr<Failure> failure) noexcept;
  void finish_waiters(const std::optional<Error>& error);

  Communicator& group_;
  MembershipPaxos election_;
  std::deque<std::shared_ptr<Waiter>> waiters_;  // Shared so that disposing of one needs no memory.
  Duration timeout_{};
  Instant deadline_ = never;
};

}  // namespace tutti::runtime
