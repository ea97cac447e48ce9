#pragma once

#include "base/bytes.hpp"

namespace tutti::runtime {

/// What ranks tell each other about a group, over the control plane.
enum class ControlMessage : std::uint8_t {
  abort,           ///< The group has failed. The error follows.
  revoke,          ///< The sender is shrinking the group, and makes no more calls. `FramePosition`s follow.
  close,           ///< The same for a sender that has closed the group. It sends no more messages about it.
  status_request,  ///< A `StatusRequest`, which the control thread answers even while its rank computes.
  status_reply,
  vote,            ///< A `PaxosState`.
  out_of_memory,   ///< The sender has left the world, and sends no more messages. This is about no one group.
  fail_subgroups,  ///< The sender is shrinking the group `with_subgroups`. The error for those follows.
  end_scope,       ///< A `ScopeEnd`, after `FramePosition`s. It replaces `abort` and `close`.
  exit,            ///< The sender has closed its last group, and so will open no scope. `FramePosition`s follow.
};

/// The start of every control message: its kind, and its group's context.
inline ByteWriter begin_message(ControlMessage kind, std::uint64_t context) {
  return ByteWriter().value(kind).value(context);
}

}  // namespace tutti::runtime
