#pragma once

#include "control/control_plane.hpp"
#include "fault/control_message.hpp"
#include "native/protocol.hpp"

namespace tutti::runtime {

/// Sends a world's control messages to the members of its groups. A fake group has no members to send to.
/// It needs the scheduler's lock.
class Messenger {
 public:
  /// All three must last for as long as a group with real peers is open.
  void connect(control::ControlPlane& control, native::Protocol& protocol, const transport::Network& network) noexcept;

  void send(const Membership& group, int rank, const ByteWriter& message) const;
  /// Sends `message` to every other member, and to the member `last` after all the rest.
  void broadcast(const Membership& group, const ByteWriter& message, int last) const;

  void announce_failure(const Membership& group, const Error& error) const;
  /// Tells each member that this rank makes no more calls, and where its last frame to that member ends.
  void announce_departure(const Membership& group, ControlMessage kind) const;
  /// Tells the members of a scope that it has failed here with `error`, or has closed if that is null.
  void announce_scope_end(const Membership& scope, Duration timeout, const Error* error) const;
  void announce_subgroups_failed(const Membership& group, const Error& error) const;
  /// Tells every rank of the world that this one has closed its last group.
  void announce_exit() const;
  /// Tells every rank of the world. It is the last announcement, and needs no memory.
  void announce_out_of_memory() noexcept;
  /// Stops the announcements, so that peers take this rank's end for a death. The test kit kills a rank this way.
  void suppress_announcements() noexcept { is_suppressed_ = true; }

 private:
  control::ControlPlane* control_ = nullptr;
  native::Protocol* protocol_ = nullptr;
  const transport::Network* network_ = nullptr;
  bool is_suppressed_ = false;
};

}  // namespace tutti::runtime
