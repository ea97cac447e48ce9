#pragma once

#include "cli/bench/options.hpp"

namespace tutti::cli {

/// Runs the benchmark as one rank of a job; rank 0 prints. Returns the exit status, not 0 if any value was wrong.
int bench(const BenchOptions& options);

}  // namespace tutti::cli
