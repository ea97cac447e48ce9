#pragma once

#include <sys/types.h>

#include "cli/launch/cores.hpp"
#include "cli/launch/setup.hpp"

namespace tutti::cli {

/// Starts one rank as a child that dies with this process. Returns once its program is running, and throws
/// `std::system_error` if it cannot be. Call it while there is only one thread. `restarts` counts the rank's earlier
/// processes.
pid_t spawn_rank(const LaunchSetup& setup, int rank, const Cpus& cpus, int restarts);

}  // namespace tutti::cli
