#pragma once

#include "testing/rank.hpp"

namespace tutti::testing {

/// Whether every other thread of this process is asleep. One that waits for a core, or for a disk, is not.
bool other_threads_sleep();

/// Tells ranks that are stuck from ranks that are slow. It counts looks that found nothing to do, and never reads a
/// clock, so time in which the machine did not run the process counts for nothing.
class DeadlockDetector {
 public:
  /// The least time between two looks.
  static constexpr std::chrono::milliseconds interval{25};

  /// Throws unless the limits in `options` are positive.
  explicit DeadlockDetector(const Options& options);

  /// Takes one look at the sum of all ranks. Returns what is wrong, or else nothing.
  std::optional<std::string> check(const Activity& ranks, bool is_process_asleep);

 private:
  std::chrono::milliseconds deadlock_after_;
  std::chrono::milliseconds hang_after_;
  std::chrono::milliseconds deadlocked_for_{};
  std::chrono::milliseconds hung_for_{};
  Activity before_;
};

}  // namespace tutti::testing
