#pragma once

#include "control/control_plane.hpp"
#include "fault/control_message.hpp"
#include "native/protocol.hpp"

namespace tutti::runtime {

/// Sends a world's control messages to the members of its groups. A fake group has no members to send to.
/// It needs the scheduler's lock.
class Messenger {
 public:
  /// Both must last for as long as a group with real peers is open.
  void connect(control::ControlPlane& control, native::Protocol& protocol) noexcept;

  /// As `ControlPlane::is_relayed`.
  [[nodiscard]] bool is_relayed() const noexcept { return control_ != nullptr && control_->is_relayed(); }
  /// As `ControlPlane::silence_of`, for a member.
  [[nodiscard]] Duration silence_of(const Membership& group, int rank) const {
    return control_->silence_of(group.world_ranks[rank]);
  }

  /// Sends `message` to each of `ranks`, which are other members.
  void send(const Membership& group, std::span<const int> ranks, const ByteWriter& message) const;
  /// Sends `message` to every other member.
  void broadcast(const Membership& group, const ByteWriter& message) const;

  /// Tells the members that a group, or a scope with this `timeout`, has failed here. Unless it `may_overtake`, they
  /// hear this rank's earlier announcements first.
  void announce_failure(const Membership& group, Duration timeout, const Error& error, bool may_overtake) const;
  /// Tells each member that this rank makes no more calls, and where its last frame to that member ends.
  void announce_departure(const Membership& group, ControlMessage kind) const;
  void announce_scope_closed(const Membership& scope, Duration timeout) const {
    announce_scope_end(scope, timeout, nullptr, /*may_overtake=*/true);
  }
  void announce_subgroups_failed(const Membership& group, const Error& error) const;
  /// Tells every rank of the world that this one has closed its last group.
  void announce_exit() const;
  /// Tells every rank of the world. It is the last announcement, and needs no memory.
  void announce_out_of_memory() noexcept;
  /// Stops the announcements, so that peers take this rank's end for a death. The test kit kills a rank this way.
  void suppress_announcements() noexcept { is_suppressed_ = true; }

 private:
  void announce_scope_end(const Membership& scope, Duration timeout, const Error* error, bool may_overtake) const;

  control::ControlPlane* control_ = nullptr;
  native::Protocol* protocol_ = nullptr;
  bool is_suppressed_ = false;
};

}  // namespace tutti::runtime
