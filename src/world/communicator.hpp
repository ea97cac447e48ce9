#pragma once

#include "fault/failure_detector.hpp"
#include "fault/shrink_vote.hpp"
#include "fault/watchdog.hpp"
#include "runner/runner_set.hpp"
#include "world/group_tree.hpp"
#include "world/linger.hpp"
#include "world/permits.hpp"
#include "world/services.hpp"

namespace tutti::runtime {

class Communicator;

/// How a group comes from another. The first group of a world has the default.
struct GroupOrigin {
  Communicator* source = nullptr;  ///< The group that it is made from, and takes its hook for stalls from.
  bool is_successor = false;       ///< It is the result of a `shrink`, and so stands beside `source` and not below it.
  bool is_named = true;            ///< Its name is not one that was made up from the source's.
  bool has_same_ranks = false;     ///< As `source`, whose lists and topology it can then share.
  std::optional<std::uint64_t> scope_id{};  ///< Set for a scope, and for a group that is made from one.
};

/// What a new group is, as far as its world cares.
struct GroupSpec {
  std::uint64_t context;
  int rank;
  std::vector<int> world_ranks;
  std::string name;
  const BackendInfo& backend;
  Duration timeout;
  GroupOrigin origin;
};

/// Whether a call on this much data takes about as long as waking a thread does, or less.
inline bool is_short(const FlatTensors& input, const FlatTensors& output) noexcept {
  constexpr std::int64_t most_elements = 4096;
  return std::max(input.count(), output.count()) <= most_elements;
}

/// One group on one rank. It admits calls and hands each to a runner, finishes them, and carries out the changes of its
/// `Lifecycle`. Every member needs the scheduler's lock.
class Communicator final : public GroupSink,
                           public OperationOwner,
                           public TreeNode<Communicator>,
                           public std::enable_shared_from_this<Communicator> {
 public:
  using OnClosed = std::function<void(Communicator&)>;

  Communicator(WorldServices& world, GroupSpec&& spec, OnClosed on_closed);
  ~Communicator() = default;

  // What the user asks for.

  /// As `Group::room`.
  detail::Handle acquire_permit() { return permits_.acquire(shared_from_this()); }
  detail::Handle try_acquire_permit() { return permits_.try_acquire(shared_from_this()); }
  /// As `Group::ended`.
  detail::Handle await_end();
  /// Fails the group, and ends a `shrink` too. `is_reported` says that the user knows of the error.
  void abort(const Error& error, bool is_reported = false);
  /// Ends the group's calls, and joins the vote on who goes on. If it throws, it has not taken `task`. The vote
  /// also finds the least `progress` of the survivors, which by default is `calls_completed`.
  void shrink(const std::vector<int>& excluded, Duration limit, bool with_subgroups, Task& task,
              ShrinkVote::OnDecided on_decided, std::optional<std::int64_t> progress = {});
  /// Refuses new calls, and closes when the pending ones have finished. `waiter`, if any, finishes then.
  void close(Task* waiter);
  /// Fails the group for what nothing pending would notice: a member's death, or the deadline of a scope.
  void fail_if_doomed();
  /// Gives `hook`, which may be null, to this group, and to those below it that had the same one.
  void set_stall_hook(const std::shared_ptr<Watchdog::StallHook>& hook);

  [[nodiscard]] Watchdog& watchdog() noexcept { return watchdog_; }
  [[nodiscard]] bool has_real_peers() const noexcept { return runners_.has_real_peers(); }
  [[nodiscard]] bool is_busy() const noexcept {
    return !pending.empty() || (shrink_vote_ && shrink_vote_->is_waiting());
  }

  // For `FastCalls`, which does without `start`.

  [[nodiscard]] bool takes_fast_calls() const noexcept {
    return lifecycle.is_open() && !members.is_broken && members.left.empty() && !permits_.is_full() &&
           !permits_.has_waiters() && !is_overdue();
  }
  /// Whether the fast path has refused a call since an operation last finished, as it does while a peer is far behind.
  /// Calls are then built as operations, so that a backlog does not hold both forms of each. It needs no lock.
  [[nodiscard]] bool has_backlog() const noexcept { return has_backlog_.load(std::memory_order_relaxed); }
  void note_backlog() noexcept { has_backlog_.store(true, std::memory_order_relaxed); }
  /// Makes a call pending, on the native runner. `record_start` has counted it.
  void add_pending(Operation& operation, Duration limit, Instant start) noexcept;

  // What the world finds out. A `world_rank` need not be a member, and may have left already.

  /// Puts a new group under its parent. It comes before any news, since a failure is announced by its ancestry.
  void take_place(const GroupOrigin& origin);
  /// The group has just opened, and has been told what was heard of it before.
  void on_opened();
  void on_message(int world_rank, ControlMessage kind, ByteReader& body);
  void on_departure(int world_rank, MemberState state);
  void on_peer_out_of_memory(int world_rank);
  /// This rank has left the world. It may be called again, and on a group that an exception has left half changed.
  void on_out_of_memory();
  void on_violation(const native::Violation& violation);
  void expire(Instant now);

 private:
  /// It takes the ranks out of `spec`, which `identity` must have been made from by then.
  Communicator(WorldServices& world, GroupIdentity identity, GroupSpec& spec, OnClosed on_closed);

  // As an `OperationOwner`.
  void start(std::span<Operation* const> operations) override;
  void on_inputs_ready(Operation& operation) override;
  void on_failed_input(Failure& cause) override;
  bool abandon(Operation& operation) override;

  // As a `GroupSink`.
  void succeed(Operation& operation) override;
  void finish(Operation& operation, std::shared_ptr<Failure> failure) override;
  void fail(const Error& error) override { fail_everywhere(error, /*is_reported=*/false); }
  void on_mismatch(Operation& operation, const Error& found) override { watchdog_.on_mismatch(operation, found); }
  void on_backend_error(const Error& error) override { detector_.on_backend_error(error); }
  [[nodiscard]] bool has_pending_backend_error() const noexcept override {
    return detector_.has_pending_backend_error();
  }
  void close_if_drained() override;

  void admit(Operation& operation);
  void fail_everywhere(const Error& error, bool is_reported);
  [[nodiscard]] bool has_failed_ancestor() const noexcept;
  void fail_as_announced(const Error& error, bool is_reported);
  void fail_here(const Error& error, bool is_reported);
  void stop_calls();
  void fail_subgroups_everywhere();
  void fail_subgroups(const Error& error);
  void fail_as_subgroup(const Error& error);
  void fail_if_overdue();
  void begin_shrinking();
  void tell_if_ended();
  void stop_time_if_idle() noexcept;
  [[nodiscard]] std::optional<int> rank_of(int world_rank) const noexcept;
  ShrinkVote& shrink_vote();

  WorldServices& world_;
  OnClosed on_closed_;
  std::atomic<bool> has_backlog_ = false;
  RunnerSet runners_;
  Permits permits_;
  Watchdog watchdog_;
  FailureDetector detector_{*this};
  Linger linger_{*this};
  std::unique_ptr<ShrinkVote> shrink_vote_;  // Once any member has begun to shrink.
  std::optional<Error> subgroups_error_;     // Once the groups that are made from this one must fail.
  bool had_failed_ancestor_ = false;         // One that has closed since, and so left the tree.
  TaskQueue closers_;
  detail::Handle end_;  // A pending `Task`, which all who await the end share.
};

}  // namespace tutti::runtime
