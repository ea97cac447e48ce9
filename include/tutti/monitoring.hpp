#pragma once

#include <tutti/call_site.hpp>

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

namespace tutti {

/// A call that has waited long, and may yet finish. See `Group::on_stall`.
struct Stall {
  std::string message;                ///< The call, whom it waits for, and what they are doing.
  std::vector<int> ranks;             ///< As `Error::ranks` would be if it timed out now.
  CallSite site;                      ///< Where it was made.
  std::chrono::nanoseconds waited{};  ///< Since it started.
};

/// How grave a `LogRecord` is, from least to most.
enum class LogLevel : std::uint8_t {
  info,     ///< A group has shrunk, or a trace has been written.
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
