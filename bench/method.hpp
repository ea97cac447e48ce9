// How the peers are timed and checked: as `tutti bench` does it (src/cli/bench/bench.cpp).
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

namespace bench {

/// The seconds of one run. `time_batch(runs)` gives the slowest rank's for that many.
double time_one_run(const auto& time_batch) {
  constexpr std::size_t batches = 9;
  constexpr double batch_seconds = 0.1 / batches;
  long runs = 1;
  double seconds = time_batch(runs);
  while (seconds < batch_seconds / 4) {
    runs *= 4;
    seconds = time_batch(runs);
  }
  runs = 1 + static_cast<long>(static_cast<double>(runs) * batch_seconds / seconds);

  std::array<double, batches> times{};
  for (double& time : times) time = time_batch(runs);
  std::ranges::sort(times);
  return times[batches / 2] / static_cast<double>(runs);
}

/// Whether `sum`, given known values in `data`, leaves there their sum over the ranks.
bool sums_rightly(std::span<float> data, int rank, int ranks, const auto& sum) {
  constexpr std::size_t period = 251;
  for (std::size_t i = 0; i < data.size(); ++i) data[i] = static_cast<float>(i % period + rank);
  sum();
  const int sum_of_ranks = ranks * (ranks - 1) / 2;
  for (std::size_t i = 0; i < data.size(); ++i) {
    if (data[i] != static_cast<float>(i % period * ranks + sum_of_ranks)) return false;
  }
  return true;
}

}  // namespace bench
