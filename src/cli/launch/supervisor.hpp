#pragma once

#include "cli/launch/posix.hpp"
#include "cli/launch/setup.hpp"

namespace tutti::cli {

/// A signal that the launcher received.
struct StopRequest {
  int signal = 0;
  bool from_keyboard = false;  ///< The terminal sent the signal, and so to the ranks too.
};

/// The life of the supervisor process: starts the ranks, reports and handles failures, and returns the job's exit
/// status once no descendant is left. `requests` carries `StopRequest`s; its end means that the launcher was killed.
int supervise(LaunchSetup setup, const Descriptor& requests);

}  // namespace tutti::cli
