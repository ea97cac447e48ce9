#pragma once

#include <tutti/call_kind.hpp>
#include <tutti/error.hpp>

#include <array>
#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace tutti {

/// How long calls took, from being made until they finished.
struct LatencyHistogram {
  static constexpr std::size_t buckets = 28;

  /// The longest time that `bucket` counts: 1 µs, 2 µs, 4 µs and so on to 67 s. The last bucket has no bound.
  [[nodiscard]] static constexpr std::chrono::nanoseconds bound_of(std::size_t bucket) noexcept {
    if (bucket + 1 >= buckets) return std::chrono::nanoseconds::max();
    return std::chrono::microseconds(std::int64_t{1} << bucket);
  }

  std::array<std::uint64_t, buckets> counts{};  ///< Each call is in one: the first whose bound it is within.
  std::chrono::duration<double> sum{};
};

/// The finished calls of one kind, in the groups of one name.
struct CallMetrics {
  /// A scope, and a group that was given no name, count under their parent's. So do further names after the first 64.
  std::string group;
  CallKind kind = CallKind::barrier;
  std::uint64_t calls = 0;  ///< Failed ones included.
  /// Of the calls that succeeded: the larger of each one's input and output on this rank, or what a receive got.
  std::uint64_t bytes = 0;
  std::map<errc, std::uint64_t> failures;
  LatencyHistogram latency;
};

/// What one rank has done in all the groups that its world has had. No number ever falls. See `Group::metrics`.
struct Metrics {
  int rank = 0;                    ///< In the world.
  std::uint64_t calls = 0;         ///< Calls that have finished. A coalesced call is one per tensor.
  std::uint64_t failed_calls = 0;  ///< Those of them that failed, or were made in a group that had.
  std::uint64_t bytes = 0;
  std::map<errc, std::uint64_t> failures;  ///< The failed calls, by their error.
  std::vector<CallMetrics> by_kind;        ///< The four above in parts, for each name and kind that has had a call.

  std::uint64_t scopes = 0;  ///< Opened on this rank.
  std::uint64_t failed_scopes = 0;
  std::uint64_t failed_groups = 0;  ///< Other than scopes.
  std::uint64_t stalls = 0;         ///< Reports to the hooks of `Group::on_stall`.
};

/// `metrics` in Prometheus's text format, version 0.0.4.
TUTTI_API std::string to_prometheus(const Metrics& metrics);

}  // namespace tutti
