#pragma once

#include <tutti/metrics.hpp>

#include <bit>

#include "base/clock.hpp"

namespace tutti::runtime {

/// The counts of the calls in the groups of one name.
class CallCounts {
 public:
  /// `error` is zero if the call has succeeded.
  void add(CallKind kind, std::uint64_t bytes, Duration latency, errc error) noexcept {
    OfKind& counts = by_kind_[static_cast<std::size_t>(kind)];
    const auto nanoseconds = static_cast<std::uint64_t>(latency.count());
    const std::size_t bucket = std::bit_width((std::max<std::uint64_t>(nanoseconds, 1) - 1) / 1000);
    ++counts.latencies[std::min(bucket, LatencyHistogram::buckets - 1)];
    counts.nanoseconds += nanoseconds;
    counts.bytes += bytes;
    if (error != errc()) [[unlikely]] {
      ++counts.failures[std::min<std::size_t>(static_cast<std::size_t>(error), codes) - 1];
    }
  }

  /// Adds these counts to `metrics`, under the name `group`.
  void add_to(Metrics& metrics, const std::string& group) const;

 private:
  static constexpr std::size_t kinds = static_cast<std::size_t>(CallKind::exclusive_scan) + 1;
  static constexpr std::size_t codes = static_cast<std::size_t>(errc::exhausted);

  struct OfKind {
    __extension__ unsigned __int128 nanoseconds;  // Calls overlap, so 64 bits could be passed within days.
    std::uint64_t bytes;
    std::array<std::uint64_t, LatencyHistogram::buckets> latencies;
    std::array<std::uint64_t, codes> failures;
  };

  std::array<OfKind, kinds> by_kind_{};
};

/// All that is behind `Group::metrics`.
class MetricsRecorder {
 public:
  /// The counts for groups called `name`, which never move. Null if there are too many names.
  CallCounts* counts_for(const std::string& name);
  [[nodiscard]] Metrics snapshot() const;

  Metrics events;  ///< The members of `Metrics` that are not about calls.

 private:
  std::map<std::string, CallCounts> by_name_;
};

}  // namespace tutti::runtime
