#pragma once

#include <array>
#include <cstdint>
#include <string>

namespace inference {

/// The service's own figures, beside those of `tutti::Metrics`.
struct Statistics {
  std::array<std::size_t, 5> requests{};  ///< By `Outcome`.
  double request_seconds = 0;
  std::size_t batches = 0;
  std::size_t rows = 0;
  std::size_t split_batches = 0;
  std::size_t retries = 0;
  std::size_t ranks = 0;
  std::size_t queued = 0;
  std::size_t in_flight = 0;
};

/// Prometheus's text format. Its help lines say what each figure counts.
std::string to_prometheus(const Statistics& statistics);

}  // namespace inference
