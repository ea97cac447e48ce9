#pragma once

#include <string>
#include <vector>

namespace tutti::cli {

/// What `tutti run` was asked to do.
struct LaunchOptions {
  int ranks = 1;
  std::vector<std::string> command;  ///< The program, looked up in PATH, then its arguments.
  bool keep_going = false;           ///< One rank's failure does not stop the others.
  bool label = false;                ///< Output is passed on in whole lines that start with the rank.
  bool bind = true;                  ///< Each rank gets its own cores, if there are enough.
  double kill_after_seconds = 5;     ///< From the signal that asks the ranks to stop, to SIGKILL.
};

/// Runs a job and returns when none of its processes is left: 0, or the status of the first rank that failed.
/// If a signal stopped the job, this process then dies of the same signal, or as process 1 exits with 128 plus its
/// number. Call it while there is only one thread.
int launch(const LaunchOptions& options);

}  // namespace tutti::cli
