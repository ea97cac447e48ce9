#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "cli/bench/options.hpp"

namespace tutti::cli {

/// The result for one size.
struct Row {
  std::int64_t bytes = 0;  ///< The size of the larger of one call's buffers.
  std::int64_t count = 0;  ///< Elements in the buffer, or in one rank's block of it.
  double seconds = 0;      ///< The time of one call, or of one whole burst.
  std::int64_t wrong = 0;
  double timer_late_seconds = 0;  ///< The timer's lateness: the 99th percentile, on the worst rank.
};

/// Turns rows into text. Each string ends with a newline.
struct Report {
  const BenchOptions& options;
  int ranks = 1;
  std::string backend;

  [[nodiscard]] std::string table_head() const;
  [[nodiscard]] std::string table_row(const Row& row) const;
  [[nodiscard]] std::string json(std::span<const Row> rows) const;

  /// Bytes over time, in GB/s.
  [[nodiscard]] double algorithm_bandwidth(const Row& row) const;
  /// `algorithm_bandwidth`, scaled to what each rank's link must carry, so that it compares across numbers of ranks.
  [[nodiscard]] double bus_bandwidth(const Row& row) const;
};

}  // namespace tutti::cli
