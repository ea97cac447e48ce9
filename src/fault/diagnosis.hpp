#pragma once

#include <functional>

#include "fault/call_status.hpp"

/// Errors that say which rank is at fault.
namespace tutti::runtime {

/// What the members have replied about one call, by rank. It is empty if nobody was asked.
using StatusReplies = std::vector<std::optional<StatusReply>>;

/// What is known of the other members when a call is late.
struct Findings {
  const StatusReplies& replies;
  std::function<Duration(int rank)> silence_of;  ///< As `ControlPlane::silence_of`.
};

/// Whom `operation` is waiting for, and what those ranks are doing.
StallCause find_stall_cause(const Operation& operation, const Membership& group, const Findings& findings);

/// As in "barrier with key 3 at main.cpp:12".
std::string name_of(const Operation& operation);

/// `ends_with_scope` says that the deadline was the scope's, and not the call's own.
Error timeout_error(const Operation& operation, const Membership& group, const Findings& findings,
                    bool ends_with_scope);

/// The error for a mismatch that two ranks have `found`. It shows every variant of the call, and where each was made.
Error mismatch_error(const Operation& operation, const Membership& group, const StatusReplies& replies,
                     const Error& found);

}  // namespace tutti::runtime
