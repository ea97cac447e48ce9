#pragma once

#include "trace/flight_recorder.hpp"

namespace tutti::runtime {

/// A copy of what one rank's flight recorder holds, which needs no lock.
struct Trace {
  struct Group {
    std::shared_ptr<const GroupLabel> label;
    std::int64_t calls_made;  ///< The collectives with key 0.
    std::optional<Error> error;
  };

  std::uint64_t world;
  int rank;
  int world_size;
  std::string reason;
  std::chrono::system_clock::time_point taken;
  TimeSource::Scale scale;
  std::uint64_t overwritten;
  std::vector<Group> open_groups;
  std::vector<CallRecord> calls;  ///< The calls that are finished or pending.
};

/// `text`, with U+FFFD in place of each byte that is not UTF-8.
std::string valid_utf8(const std::string& text);

/// The trace in the format of docs/tracing.md.
std::string json_of(Trace trace);

/// Replaces this rank's file in `folder`, which is made if need be, and returns its path. Throws if it cannot.
std::string write_trace(Trace trace, const std::string& folder);

}  // namespace tutti::runtime
