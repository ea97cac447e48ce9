#pragma once

#include <string>

#include "world/world.hpp"

namespace tutti::testing {

/// A rank's calls with their files and lines, for people. Each is empty if there is no such call.
struct LastCalls {
  std::string pending;   ///< The newest few, newest first.
  std::string finished;  ///< The one that ended last.
};

/// The pending and last finished calls of `world`. It needs the scheduler's lock.
LastCalls last_calls_of(runtime::World& world);

}  // namespace tutti::testing
