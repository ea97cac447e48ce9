#pragma once

#include "base/recycling.hpp"
#include "operation/group_state.hpp"

namespace tutti::runtime {

/// A group's back-pressure, behind `Group::room`. It needs the scheduler's lock.
///
/// A permit that has been granted holds a place until it is destroyed, so that the callers who are woken together
/// cannot overfill the group.
class Permits {
 public:
  Permits(GroupState& group, std::int64_t max_pending) noexcept : group_(group), max_pending_(max_pending) {}

  /// Whether one more call would be too many.
  [[nodiscard]] bool is_full() const noexcept { return std::cmp_greater_equal(group_.counters.pending, max_pending_); }
  [[nodiscard]] bool has_waiters() const noexcept { return !waiting_.empty(); }

  /// A permit, which finishes when it is granted. `owner` keeps this object alive.
  detail::Handle acquire(const std::shared_ptr<void>& owner);
  /// The same if it can be granted at once, and else null. Fast calls need not have fallen back.
  detail::Handle try_acquire(const std::shared_ptr<void>& owner);
  /// Grants as many permits as there is room for, or fails them all if the group takes no more calls.
  void grant() noexcept;
  void expire(Instant now);

 private:
  class Permit final : public Task, public Hook<>, public Recycled {
   public:
    Permit(std::shared_ptr<Permits> permits, Instant until);
    Permit(const Permit&) = delete;
    Permit& operator=(const Permit&) = delete;
    ~Permit() override;

    Instant deadline;
    bool is_granted = false;

   private:
    std::shared_ptr<Permits> permits_;
  };

  [[nodiscard]] bool has_room() const noexcept;

  GroupState& group_;
  const std::int64_t max_pending_;
  List<Permit> waiting_;
  std::uint64_t granted_ = 0;
};

}  // namespace tutti::runtime
