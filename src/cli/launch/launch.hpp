#pragma once

#include "cli/launch/options.hpp"

namespace tutti::cli {

/// Runs a job and returns when none of its processes is left: 0, or the status of the first rank that failed.
/// If a signal stopped the job, this process then dies of the same signal, or as process 1 exits with 128 plus its
/// number. Call it while there is only one thread.
int launch(const LaunchOptions& options);

}  // namespace tutti::cli
