#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>

#include "base/assert.hpp"

namespace tutti::transport::shm {

/// Decides where in a file each allocation lies. It uses freed ranges again, so the file grows only with what is alive.
class FileSpace {
 public:
  explicit FileSpace(std::uint64_t first_offset) noexcept : end_(first_offset) {}

  /// The offset of a range that ends by `limit`, in the smallest gap that fits. Empty if there is none.
  std::optional<std::uint64_t> take(std::uint64_t bytes, std::uint64_t limit) {
    const auto gap = by_size_.lower_bound({bytes, 0});
    if (gap == by_size_.end() || gap->second + bytes > limit) {
      return end_ + bytes > limit ? std::nullopt : std::optional(std::exchange(end_, end_ + bytes));
    }
    const auto [gap_bytes, offset] = *gap;
    remove_gap(by_offset_.find(offset));
    if (gap_bytes > bytes) add_gap(offset + bytes, gap_bytes - bytes);
    return offset;
  }

  /// Frees a range. If this throws, the range is never used again.
  void give_back(std::uint64_t offset, std::uint64_t bytes) {
    std::uint64_t end = offset + bytes;
    TUTTI_ASSERT(end <= end_ && by_offset_.lower_bound(offset) == by_offset_.lower_bound(end));
    if (const auto after = by_offset_.find(end); after != by_offset_.end()) end += remove_gap(after);
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      --before;
      if (before->first + before->second == offset) offset -= remove_gap(before);
    }
    end == end_ ? void(end_ = offset) : add_gap(offset, end - offset);
  }

 private:
  using Gaps = std::map<std::uint64_t, std::uint64_t>;

  void add_gap(std::uint64_t offset, std::uint64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }

  /// Removes `gap` from both indexes, and returns its size.
  std::uint64_t remove_gap(Gaps::iterator gap) noexcept {
    const auto [offset, bytes] = *gap;
    by_size_.erase({bytes, offset});
    by_offset_.erase(gap);
    return bytes;
  }

  std::uint64_t end_;
  Gaps by_offset_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
};

}  // namespace tutti::transport::shm
