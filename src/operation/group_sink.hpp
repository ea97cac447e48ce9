#pragma once

#include "operation/group_state.hpp"

namespace tutti::runtime {

/// A group, as its parts see it: its state, and all that a runner, the watchdog or the vote of `shrink` may do to it.
class GroupSink : public GroupState {
 public:
  using GroupState::GroupState;

  /// Finishes a pending call whose data has all moved. It still fails the group if the call's hooks throw.
  virtual void succeed(Operation& operation) = 0;
  /// Finishes one pending call, and no other. `failure` is null on success.
  virtual void finish(Operation& operation, std::shared_ptr<Failure> failure) = 0;
  /// Fails every call, here and on the other ranks, unless the group has failed already.
  virtual void fail(const Error& error) = 0;
  /// Fails the group since a peer made another call than `operation`, but first asks the others what they made.
  virtual void on_mismatch(Operation& operation, const Error& found) = 0;
  /// Fails the group. For `errc::peer_lost` it first waits a little for the cause. If none turns up and the error names
  /// this rank, it is this rank's own fault.
  virtual void on_backend_error(const Error& error) = 0;
  /// Whether `on_backend_error` is waiting in that way.
  [[nodiscard]] virtual bool has_pending_backend_error() const noexcept = 0;
  /// Closes the group if it is closing, and has nothing left to wait for.
  virtual void close_if_drained() = 0;

  /// Fails the group with the exception that is being handled, as this rank's fault.
  void fail_with_current_exception() { fail(current_error()); }
  /// The exception that is being handled, as this rank's fault. A group of one names no rank: a mesh makes such groups
  /// for its local steps, and its user would take their rank 0 for another.
  [[nodiscard]] Error current_error() const {
    if (members.size() == 1) return caught_error();
    return in_context(fmt::format("on rank {}", members.rank), caught_error(), {members.rank});
  }

 protected:
  ~GroupSink() = default;
};

}  // namespace tutti::runtime
