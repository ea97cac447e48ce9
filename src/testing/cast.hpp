#pragma once

#include <condition_variable>
#include <deque>

#include "testing/rank.hpp"
#include "testing/stillness.hpp"

namespace tutti::testing {

/// All the ranks of one `run`.
class Cast {
 public:
  /// Blocks until they have joined their world.
  Cast(int size, const Options& options);

  /// Gives each rank a thread, and watches them from this one. Throws as `run` does.
  void perform(const Program& program, const detail::RankScope& scope);

  /// The one of which this thread is a rank, or null.
  static Cast* current() noexcept;
  [[nodiscard]] Rank& rank(int world_rank) { return ranks_.at(world_rank); }

 private:
  void live(int index, const Program& program) noexcept;
  void watch();
  void look();
  void stop();
  void throw_any_failure() const;

  Duration hang_after_;
  Stillness stillness_;
  std::deque<Rank> ranks_;
  std::string stuck_report_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<int> throwers_;  // In the order in which they threw.
  std::size_t ended_ = 0;
};

}  // namespace tutti::testing
