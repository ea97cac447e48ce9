#pragma once

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"

namespace tutti {

/// A set of ranks as runs of equal steps. A world, a dimension of a mesh, or either without a few ranks is then short.
class RankSet {
 public:
  RankSet() = default;
  /// `ranks` may be in any order, and has no repeats.
  explicit RankSet(std::vector<int> ranks) {
    std::ranges::sort(ranks);
    for (const int rank : ranks) append(rank);
  }
  static RankSet all_of(int size) { return RankSet(Run{.first = 0, .step = 1, .count = size}); }

  /// Throws unless the ranks ascend, and are all below `size`.
  static RankSet read(ByteReader& reader, int size) {
    RankSet set;
    set.runs_ = reader.values<Run>();
    std::int64_t last = -1;
    for (const Run& run : set.runs_) {
      if (run.first <= last || run.step < 1 || run.count < 1 || run.last() >= size) {
        raise(errc::mismatch, "a peer's message names a rank that does not exist");
      }
      last = run.last();
    }
    return set;
  }
  void write(ByteWriter& writer) const { writer.values(runs_); }

  [[nodiscard]] bool contains(int rank) const noexcept {
    const auto run = std::ranges::lower_bound(runs_, rank, {}, &Run::last);
    return run != runs_.end() && rank >= run->first && (rank - run->first) % run->step == 0;
  }

  /// Calls `visit` with each rank, in order.
  void for_each(const auto& visit) const {
    for (const Run& run : runs_) {
      for (int index = 0; index < run.count; ++index) visit(run.first + (index * run.step));
    }
  }

  [[nodiscard]] std::vector<int> ranks() const {
    std::vector<int> all;
    for_each([&](int rank) { all.push_back(rank); });
    return all;
  }

 private:
  struct Run {
    [[nodiscard]] std::int64_t last() const noexcept { return first + ((count - std::int64_t{1}) * step); }

    int first;
    int step;
    int count;
  };

  explicit RankSet(Run only) : runs_{only} {}

  void append(int rank) {
    if (!runs_.empty() && runs_.back().count == 1) runs_.back().step = rank - runs_.back().first;
    if (!runs_.empty() && runs_.back().last() + runs_.back().step == rank) {
      ++runs_.back().count;
    } else {
      runs_.push_back({.first = rank, .step = 1, .count = 1});
    }
  }

  std::vector<Run> runs_;
};

}  // namespace tutti
