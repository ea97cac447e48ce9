#pragma once

#include <condition_variable>
#include <deque>

#include "testing/deadlock_detector.hpp"
#include "testing/rank.hpp"

namespace tutti::testing {

/// All the ranks of one `run`.
class TestCluster {
 public:
  /// Blocks until the ranks have joined their world.
  TestCluster(int size, const detail::MakeRankLoop& make_loop, const Options& options);

  /// Gives each rank a thread, and watches them from this one. Throws as `testing::run` does.
  void run(const detail::RankScope& scope);

  /// The cluster of which this thread is a rank, or null.
  static TestCluster* current() noexcept;
  [[nodiscard]] Rank& rank(int world_rank) { return ranks_.at(world_rank); }

 private:
  void run_rank(int index) noexcept;
  void watch();
  void inspect();
  void stop();
  void throw_any_failure() const;

  Duration hang_after_;
  DeadlockDetector detector_;
  std::deque<Rank> ranks_;
  std::string stuck_report_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<int> throwers_;  // In the order in which they threw.
  std::size_t ended_ = 0;
};

}  // namespace tutti::testing
