#pragma once

#include "base/bytes.hpp"
#include "bootstrap/job.hpp"

/// The settings on which all the processes of a job must agree.
namespace tutti::bootstrap {

/// The version of the bootstrap's messages, the layout of shared memory, frames and control messages.
inline constexpr int wire_version = 9;

/// One setting as two processes have it, in words, such as "WORLD_SIZE=4".
struct Difference {
  std::string theirs;
  std::string ours;
};

ByteWriter describe_settings(const Job& job);

/// Reads what another process's `describe_settings` gave, as far as the first setting that differs from `job`'s.
std::optional<Difference> find_difference(ByteReader& theirs, const Job& job);

}  // namespace tutti::bootstrap
