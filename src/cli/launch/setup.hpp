#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "cli/launch/options.hpp"
#include "cli/launch/posix.hpp"

namespace tutti::cli {

/// What the launcher prepares for the supervisor and the ranks. An empty descriptor means the inherited stream.
struct LaunchSetup {
  struct Output {
    Descriptor out;
    Descriptor err;
  };

  [[nodiscard]] std::string store_path() const { return folder + "/rendezvous"; }

  LaunchOptions options;
  std::string folder;  ///< The folder of the ranks' file store.
  std::string secret;  ///< What the ranks prove to each other.
  /// The launcher's process group. The ranks join it, so the terminal treats them as its job. It is 0 if its leader is
  /// outside this PID namespace, and then it cannot be joined, so nobody leaves it.
  pid_t process_group = 0;
  std::vector<Output> outputs;  ///< Each rank's standard output and error.
  Descriptor supervisor_err;    ///< The supervisor's standard error.
};

}  // namespace tutti::cli
