#pragma once

#include <tutti/backend.hpp>
#include <tutti/batch.hpp>
#include <tutti/counters.hpp>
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
class Group : public AllocatingCalls {
 public:
  /// No group: what a rank gets for one that it is not in. Its other members throw `errc::invalid_argument`.
  Group() = default;
  explicit operator bool() const noexcept { return core_ != nullptr; }
  bool operator==(const Group& other) const noexcept { return core_ == other.core_; }

  /// This rank's number, from 0.
  [[nodiscard]] int rank() const;
  [[nodiscard]] int size() const;
  /// This process's number among those of the world on its host.
  [[nodiscard]] int local_rank() const;
  /// Each member's rank in the world.
  [[nodiscard]] const std::vector<int>& global_ranks() const;
  [[nodiscard]] int global_rank(int group_rank) const;
  /// Empty if that rank of the world is not a member.
  [[nodiscard]] std::optional<int> group_rank(int global_rank) const;

  [[nodiscard]] const std::string& name() const;
  [[nodiscard]] const std::string& description() const;
  /// The name of the backend for tensors on `device`. Empty if there is none.
  [[nodiscard]] const std::string& backend(DeviceType device = DeviceType::cpu) const;
  /// The backends that this world can use, and what each supports.
  [[nodiscard]] const BackendRegistry& registry() const;
  [[nodiscard]] asio::any_io_executor executor() const;
  [[nodiscard]] Counters counters() const;
  /// How this rank reaches a member, which may be itself.
  [[nodiscard]] Route route(int rank) const;

  /// How long a call may take, unless it has a timeout of its own. A change applies to later calls on this rank.
  [[nodiscard]] std::chrono::nanoseconds timeout() const;
  void set_timeout(Timeout timeout) const;
  TimeoutExtension extend_timeout(Timeout extra) const;

  /// A local call for a tensor that peers on this host can map. An `all_reduce` of the whole of such a tensor,
  /// on every rank, copies nothing.
  [[nodiscard]] Tensor zeros(const Shape& shape, DType dtype) const;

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

  // The end.

  /// The cause, if the group has failed. Every later call then fails with it.
  [[nodiscard]] std::optional<Error> error() const;
  /// Fails the group on every rank, as `errc::aborted` with `reason`. Pending calls end.
  void abort(std::string_view reason = {}) const;
  /// Refuses new calls, and finishes once pending ones have, within the group's timeout. It fails only with the
  /// failure of a call that nobody has been told of. It does not wait for other ranks, and may be called again.
  Work close() const;

 private:
  friend class Door;
  using AllocatingCalls::AllocatingCalls;
};

}  // namespace tutti
