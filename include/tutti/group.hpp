#pragma once

#include <tutti/backend.hpp>
#include <tutti/batch.hpp>
#include <tutti/counters.hpp>
#include <tutti/metrics.hpp>
#include <tutti/monitoring.hpp>
#include <tutti/route.hpp>

#include <optional>

namespace tutti {

/// As the colour in `Group::split`: in no group.
inline constexpr int no_color = -1;

/// While it lives, the calls that start in a group have longer deadlines.
class [[nodiscard]] TimeoutExtension {
 private:
  friend class Group;
  explicit TimeoutExtension(std::shared_ptr<void> undo) noexcept : undo_(std::move(undo)) {}
  std::shared_ptr<void> undo_;
};

/// A copyable handle to some ranks that communicate. Any thread may use it. `Calls` and `AllocatingCalls`
/// have its collectives.
///
/// Groups are independent: one's failure or closing leaves the others as they are, its parent and children too.
/// When the last handle goes, pending calls finish and the group closes, but a failure goes unreported.
/// A forked child cannot use its parent's groups, and closing, aborting or destroying one there does nothing.
class TUTTI_API Group : public AllocatingCalls {
 public:
  /// No group: what a rank gets for one that it is not in. Its other members throw `errc::invalid_argument`.
  Group() = default;
  explicit operator bool() const noexcept { return core_ != nullptr; }
  /// Whether both are handles of one group. Two groups of the same ranks differ.
  bool operator==(const Group& other) const noexcept { return core_ == other.core_; }

  /// This rank's number, from 0.
  [[nodiscard]] int rank() const;
  /// The number of members. It never changes: `shrink` and `grow` give a new group.
  [[nodiscard]] int size() const;
  /// This process's number among those of the world on its host.
  [[nodiscard]] int local_rank() const;
  /// Each member's rank in the world.
  [[nodiscard]] const std::vector<int>& global_ranks() const;
  /// A member's rank in the world. Throws `errc::invalid_argument` if there is no such member.
  [[nodiscard]] int global_rank(int group_rank) const;
  /// The group's number for a rank of the world. Empty if that is not a member.
  [[nodiscard]] std::optional<int> group_rank(int global_rank) const;

  /// The name and description from `GroupOptions`. The name stands for the group in errors, logs and traces.
  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& description() const;
  /// The name of the backend for tensors on `device`. Empty if there is none.
  [[nodiscard]] const std::string& backend(DeviceType device = DeviceType::cpu) const;
  /// The GPU whose tensors it takes, whether or not there is one.
  [[nodiscard]] Device device() const;
  /// The backends that this world can use, and what each supports.
  [[nodiscard]] const BackendRegistry& registry() const;
#ifndef TUTTI_NO_ASIO
  /// The executor that was given to `init`. It is the system's if there was none, or once its context has gone.
  [[nodiscard]] TUTTI_PER_BINDING asio::any_io_executor executor() const {
    return detail::ExecutorLoop::executor_of(&loop());
  }
#endif
  /// A snapshot of the counters. It sends nothing.
  [[nodiscard]] Counters counters() const;
  /// A snapshot of what this rank has done in every group that its world has had. It sends nothing.
  [[nodiscard]] Metrics metrics() const;
  /// How this rank reaches a member, which may be itself.
  [[nodiscard]] Route route(int rank) const;

  /// How long a call may take, unless it has a timeout of its own. A change applies to later calls on this rank.
  [[nodiscard]] std::chrono::nanoseconds timeout() const;
  void set_timeout(Timeout timeout) const;
  /// Adds `extra` to the deadline of each call that starts on this rank while the result lives.
  TimeoutExtension extend_timeout(Timeout extra) const;

  /// A local call for a tensor that peers on this host can map. They read long inputs from it and its views where they
  /// lie, and an `all_reduce` of the whole of such a tensor, on every rank, copies nothing if it is long.
  [[nodiscard]] Tensor zeros(const Shape& shape, DType dtype) const;

  /// A new, empty batch of calls in this group.
  [[nodiscard]] Batch batch() const;

  /// Finishes when fewer than half of `InitOptions::max_pending` calls are pending. Awaiting it before each call
  /// keeps any number of callers within the limit. It holds a place until its last handle is dropped.
  [[nodiscard]] Work room() const;

  // New groups. They share this one's connections. A rank that is not a member gets no group.

  /// The group of these ranks of this one, numbered in the order given. Only they need call, and it sends nothing.
  /// Calls with the same list match in order.
  Async<Group> new_group(const Ranks& ranks, const GroupOptions& options = {}) const;
  /// This rank's group, when each `group_size` consecutive ranks make one.
  Async<Group> new_subgroups(int group_size, const GroupOptions& options = {}) const;
  /// This rank's of `groups`, which must not overlap.
  Async<Group> new_subgroups_by_enumeration(const std::vector<std::vector<int>>& groups,
                                            const GroupOptions& options = {}) const;
  /// A collective: the ranks that give the same `color` make a group, numbered by `key` and then by rank.
  Async<Group> split(int color, int key = 0, const GroupOptions& options = {}) const;

  /// A local call for a group of the same ranks that serves one request. Scopes match by `id`, in any order.
  ///
  /// Failure:  a timeout, a mismatch or `abort` fails the scope on every rank, even one that opens it later, and fails
  ///           nothing else. So does dropping it while a peer has a call left that needs this rank.
  /// Id:       it serves once in this group. A second use throws `errc::invalid_argument`.
  /// Backend:  the native one, whatever this group's. A scope takes no GPU tensors, and cannot shrink.
  [[nodiscard]] Group scope(std::uint64_t id, const ScopeOptions& options = {}) const;

  // Faults.

  /// A barrier in which every rank that arrives learns exactly which did not, as `Error::ranks`. That is `peer_lost`
  /// as soon as all of them have died or closed, and otherwise `timeout`. Each rank talks to every other.
  Work monitored_barrier(const MonitoredBarrierOptions& options = {}) const;

  /// Ends this group, whether or not it has failed, and gives the group of the members that go on, in their order.
  /// All of them get the same one, with this one's name, backend and timeout. Calls that are still pending fail.
  ///
  /// Members:  those that call it, less any that have died, closed or been excluded. It waits for the rest until half
  ///           of the timeout has passed, or all but 10 s of it.
  /// Quorum:   more than half of the members that are not proven dead or closed must call, or half with the lowest.
  /// Failure:  `timeout` without a quorum, and it may then be called again. `aborted` on a rank that was left out,
  ///           unless that chose to exclude itself, and then it gets no group.
  Async<Group> shrink(const ShrinkOptions& options = {}) const;
  /// How many collectives with key 0 have succeeded on this rank, before the first that has not.
  [[nodiscard]] std::int64_t calls_completed() const;
  /// In a group from `shrink`: the least `calls_completed` that its members had in the old one. Otherwise 0.
  [[nodiscard]] std::int64_t resume_point() const;

  // Elastic jobs. These are for the world, and for a group that `shrink` or `grow` has made of it.

  /// Whether this is such a group, in a job that was started as elastic. Only then may it call the next two.
  [[nodiscard]] bool can_grow() const;
  /// A collective that admits the processes which are waiting in `init`, and gives the group of them and the members.
  /// That is the world of a new start-up, with this group's settings and hooks. This one stays open, so drop it.
  /// If nobody is admitted and the group has `min_size` members, the result is this group, for one short `all_reduce`.
  ///
  /// Joiners:  one that dies or stalls before it is admitted only delays the call.
  /// Outcome:  either every member that lives on gets the grown group, or none does.
  /// Failure:  `timeout` if too few have come, and the group can then still be used. Otherwise as for any collective.
  Async<Group> grow(const GrowOptions& options = {}) const;
  /// A collective that finishes once a process is waiting to be admitted. Other calls may be made meanwhile. It has
  /// no deadline but that of `options`, and fails if the group does, or begins to shrink or close.
  [[nodiscard]] Work await_joiner(const CallOptions& options = {}) const;
  /// In a group from `grow`, or from the `init` of a joiner: the ranks that were admitted. Otherwise empty.
  [[nodiscard]] const std::vector<int>& newcomers() const;

  // Watching. Hooks run on the group's executor. Each replaces the last, and is dropped on closing.

  /// Calls `hook` when a call that starts from now on has waited for `after`, or else for half of its timeout.
  /// The hook also serves the groups and scopes made from this one that have no other, and the result of `shrink`.
  void on_stall(std::function<void(const Stall&)> hook, Timeout after = {}) const;
  /// Calls `hook` for what happens to any group of this world. Without one, Tutti logs nothing.
  void on_log(std::function<void(const LogRecord&)> hook) const;
  /// Calls `hook` for each call that finishes from now on, in any group of this world.
  void on_call(std::function<void(const FinishedCall&)> hook) const;
  /// This rank's flight recorder, for its whole world, as JSON that `tutti trace` reads.
  [[nodiscard]] std::string trace() const;
  /// Writes `trace()` to a file in `folder`, or else in `InitOptions::trace_dir`, and returns the file's path.
  std::string dump_trace(std::string_view folder = {}) const;

  // The end.

  /// The cause, if the group has failed or a member has died. Every later call then fails with it.
  [[nodiscard]] std::optional<Error> error() const;
  /// Succeeds once this rank has an `error`, has begun to close, or has heard that a member is shrinking the group. It
  /// lets a rank with no call pending join a `shrink` in time. It has no deadline, and is pending work until then.
  [[nodiscard]] Work ended() const;
  /// Fails the group on every rank, as `errc::aborted` with `reason`. Pending calls end.
  void abort(std::string_view reason = {}) const;
  /// Refuses new calls, and finishes once pending ones have, within the group's timeout. It fails only with the
  /// failure of a call that nobody has been told of. It may be called again. It waits for other ranks in two cases.
  /// A world's last group waits up to 10 s for a rank on another host to read the messages that the system still holds
  /// for it, since they could otherwise be lost. A group that has used NCCL waits up to 2 s.
  Work close() const;

 private:
  friend struct detail::Access;
  using AllocatingCalls::AllocatingCalls;

  [[nodiscard]] detail::Loop& loop() const;
};

}  // namespace tutti
