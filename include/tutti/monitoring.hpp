#pragma once

#include <tutti/call_kind.hpp>
#include <tutti/call_site.hpp>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <system_error>
#include <vector>

namespace tutti {

/// A call that has waited long, and may yet finish. See `Group::on_stall`.
struct Stall {
  std::string message;                ///< The call, whom it waits for, and what they are doing.
  std::vector<int> ranks;             ///< As `Error::ranks` would be if it timed out now.
  CallSite site;                      ///< Where it was made.
  std::chrono::nanoseconds waited{};  ///< Since it started.
  std::string group{};                ///< The name of its group.
  std::vector<int> global_ranks{};    ///< `ranks`, numbered as in the world.
};

/// A call that has succeeded or failed on this rank. See `Group::on_call`.
struct FinishedCall {
  std::string group;                   ///< The name of its group.
  std::optional<std::uint64_t> scope;  ///< That group's id, if it is a scope.
  CallKind kind = CallKind::barrier;
  std::uint64_t key = 0;    ///< Or the tag.
  std::uint64_t bytes = 0;  ///< As `CallMetrics::bytes` counts them.
  CallSite site;            ///< Where it was made.
  std::chrono::system_clock::time_point began;
  std::chrono::nanoseconds duration{};
  std::error_code error;  ///< Empty if it has succeeded.
};

/// How grave a `LogRecord` is, from least to most.
enum class LogLevel : std::uint8_t {
  info,     ///< A scope has been aborted, a group has shrunk, or a trace has been written.
  warning,  ///< A call has stalled, or a rank has been lost.
  error,    ///< A group has failed, or a trace could not be written.
};

/// Something that a service may want in its log. See `Group::on_log`.
struct LogRecord {
  LogLevel level = LogLevel::info;
  std::string group;  ///< Its name. Ranks in the message are that group's.
  std::string message;
};

}  // namespace tutti
