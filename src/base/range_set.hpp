#pragma once

#include <cstdint>
#include <map>

#include "base/list.hpp"
#include "base/recycling.hpp"

namespace tutti {

/// A set of numbers in bounded memory. It keeps them as ranges of consecutive ones, and forgets the range that was
/// added to least recently when it has too many. A counter that is in use thus keeps all its numbers.
class RangeSet {
 public:
  explicit RangeSet(std::size_t most_ranges) noexcept : most_ranges_(most_ranges) {}

  [[nodiscard]] bool contains(std::uint64_t number) const noexcept {
    const auto range = ranges_.lower_bound(number);
    return range != ranges_.end() && range->second.first <= number;
  }

  void insert(std::uint64_t number) {
    const auto above = ranges_.lower_bound(number);
    if (above != ranges_.end() && above->second.first <= number) return;
    const bool joins_above = above != ranges_.end() && above->second.first - 1 == number;
    const auto range = joins_above ? above : ranges_.try_emplace(above, number);
    range->second.first = number;
    range->second.last = range->first;
    by_age_.push_back(range->second);
    if (range != ranges_.begin() && std::prev(range)->first + 1 == number) {
      range->second.first = std::prev(range)->second.first;
      ranges_.erase(std::prev(range));
    }
    if (ranges_.size() > most_ranges_) ranges_.erase(ranges_.find(by_age_.front().last));
  }

 private:
  struct Range : Hook<> {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
  };

  std::size_t most_ranges_;
  // By their last numbers.
  std::map<std::uint64_t, Range, std::less<>, RecyclingAllocator<std::pair<const std::uint64_t, Range>>> ranges_;
  List<Range> by_age_;
};

}  // namespace tutti
