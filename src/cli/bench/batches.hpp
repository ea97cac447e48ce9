// The programs that time other libraries use this too, so it needs only the standard library.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::cli {

/// Decides how many back-to-back calls each timed batch has, and gives the median. Ranks that record the same times
/// make the same decisions.
class Batches {
 public:
  /// Plans batches that take about `seconds` in all, after the warm-up.
  explicit Batches(double seconds) : batch_seconds_(seconds / usual_batches) {}

  [[nodiscard]] bool is_done() const { return wanted_ > 0 && times_.size() == wanted_; }
  /// How many calls the next batch has.
  [[nodiscard]] std::int64_t calls() const { return calls_; }

  /// Takes the slowest rank's time for `calls()` calls. The first batches only find their length, and warm up.
  void record(double seconds) {
    const auto calls = static_cast<double>(calls_);
    if (wanted_ > 0) {
      times_.push_back(seconds / calls);
    } else if (seconds < batch_seconds_ / 4) {
      calls_ *= 4;
    } else {
      wanted_ = seconds / calls > std::max(long_call_seconds, batch_seconds_) ? long_batches : usual_batches;
      calls_ = 1 + static_cast<std::int64_t>(calls * batch_seconds_ / seconds);
    }
  }

  /// The median time of one call. Valid once `is_done()`.
  [[nodiscard]] double median_seconds() {
    std::ranges::sort(times_);
    return times_[times_.size() / 2];
  }

 private:
  static constexpr std::size_t usual_batches = 9;
  // A call this long spans several of the scheduler's slices, and so averages out their noise by itself.
  static constexpr double long_call_seconds = 0.025;
  static constexpr std::size_t long_batches = 3;

  double batch_seconds_;
  std::int64_t calls_ = 1;
  std::size_t wanted_ = 0;
  std::vector<double> times_;
};

}  // namespace tutti::cli
