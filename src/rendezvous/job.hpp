#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.hpp"

namespace tutti::rendezvous {

/// This process's place in a job.
struct Job {
  int rank = 0;
  int size = 1;
  int local_rank = 0;
  std::string file;   ///< Where the ranks meet. A job of one needs none.
  std::string terms;  ///< Settings on which every rank must agree.
};

/// How long start-up may wait.
struct Patience {
  Instant deadline;
  int cancel_fd;  ///< Becomes readable to say: give up.
};

/// The variable's value without surrounding white space. Empty counts as unset.
std::optional<std::string> read_variable(const char* name);

/// Takes rank and size from the arguments, or else from a launcher's variables. With neither, the job is of one rank.
Job find_place(std::optional<int> rank, std::optional<int> size);

/// The path in `url`, or else in TUTTI_INIT. A job of `size` 1 may have none.
std::string find_meeting_file(std::string_view url, int size);

/// Refuses a TUTTI_TRANSPORT that this build cannot honour.
void check_transport();

}  // namespace tutti::rendezvous
