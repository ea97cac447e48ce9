#pragma once

#include <string>
#include <vector>

#include "cli/launch/posix.hpp"

namespace tutti::cli {

/// A pipe, and where its lines go.
struct RelayedPipe {
  Descriptor source;
  int sink = -1;
  std::string label;  ///< What is put before each line.
};

/// Copies whole lines until every source has ended. A last line gets its newline, and one of over 1 MiB is split.
/// A source whose sink takes no more is closed, which its writer sees as it would without the relay.
void relay_lines(std::vector<RelayedPipe> relays);

}  // namespace tutti::cli
