#pragma once

#include <string>
#include <vector>

namespace tutti::cli {

/// What `tutti run` was asked to do.
struct LaunchOptions {
  int ranks = 1;
  std::vector<std::string> command;  ///< The program, looked up in PATH, then its arguments.
  bool keep_going = false;           ///< One rank's failure does not stop the others.
  int max_restarts = 0;              ///< How many failed ranks are started again, in all.
  bool label = false;                ///< Output is passed on in whole lines that start with the rank.
  bool bind = true;                  ///< Each rank gets its own cores, if there are enough.
  double kill_after_seconds = 5;     ///< From the signal that asks the ranks to stop, to SIGKILL.
};

}  // namespace tutti::cli
