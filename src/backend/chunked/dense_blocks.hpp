#pragma once

#include <tutti/flat_tensors.hpp>

#include <algorithm>
#include <vector>

#include "backend/chunked/step.hpp"
#include "tensor/storage.hpp"

namespace tutti::chunked {

/// `count` elements from element `first`.
struct Range {
  std::int64_t first = 0;
  std::int64_t count = 0;

  /// The part that starts `skipped` elements in and has at most `limit`. It may be empty.
  [[nodiscard]] Range part(std::int64_t skipped, std::int64_t limit) const noexcept {
    return {first + std::min(skipped, count), std::clamp<std::int64_t>(count - skipped, 0, limit)};
  }
};

using Ranges = std::vector<Range>;

/// Memory that is kept from one chunk to the next.
class Scratch {
 public:
  /// Returns at least `bytes`, with unspecified contents. Never null.
  std::byte* reserve(std::size_t bytes) {
    if (!memory_ || bytes > capacity_) {
      const bool is_huge = bytes >= huge_from_bytes;
      memory_ = is_huge ? allocate_huge_pages(bytes) : allocate_storage(bytes, Fill::unspecified);
      capacity_ = is_huge ? in_whole_huge_pages(bytes) : bytes;
    }
    return static_cast<std::byte*>(memory_.get());
  }

  /// Returns a block for each of `ranges`, end to end.
  Blocks blocks_for(const Ranges& ranges, std::size_t element_bytes) {
    Blocks blocks;
    std::size_t end = 0;
    for (const Range& range : ranges) {
      blocks.offsets.push_back(end);
      end += blocks.lengths.emplace_back(range.count * element_bytes);
    }
    blocks.base = reserve(end);
    return blocks;
  }

 private:
  /// A library that copies between processes has the kernel pin each page, which doubles the time with small ones.
  static constexpr std::size_t huge_from_bytes = 256 << 10;

  std::shared_ptr<void> memory_;
  std::size_t capacity_ = 0;
};

/// Some ranges of a call's input or output as dense memory: their own if it is dense and not `is_staged`, or else
/// scratch.
/// Either way, ranges that lie end to end give blocks that do.
class DenseBlocks {
 public:
  DenseBlocks(const FlatTensors& tensors, DType dtype, Ranges ranges, Scratch& scratch, bool is_staged)
      : tensors_(tensors), ranges_(std::move(ranges)) {
    std::int64_t first = tensors.count();
    std::int64_t end = 0;
    for (const Range& range : ranges_) {
      if (range.count == 0) continue;
      first = std::min(first, range.first);
      end = std::max(end, range.first + range.count);
    }
    blocks_.base = first < end && !is_staged ? tensors.dense(first, end - first) : nullptr;
    in_scratch_ = blocks_.base == nullptr;
    if (in_scratch_) {
      blocks_ = scratch.blocks_for(ranges_, size_of(dtype));
      return;
    }
    for (const Range& range : ranges_) {
      blocks_.offsets.push_back(range.count == 0 ? 0 : (range.first - first) * size_of(dtype));
      blocks_.lengths.push_back(range.count * size_of(dtype));
    }
  }

  [[nodiscard]] const Blocks& blocks() const noexcept { return blocks_; }

  /// Makes the blocks hold the tensors' elements.
  void pack() const noexcept {
    for_each_copy([this](Range range, std::byte* block) { tensors_.read(range.first, range.count, block); });
  }

  /// Makes the tensors hold the blocks' elements.
  void unpack() const noexcept {
    for_each_copy([this](Range range, std::byte* block) { tensors_.write(range.first, range.count, block); });
  }

  /// If block `index` is scratch for a dense range, returns that range's memory, which the caller must then fill in
  /// place of `unpack`. Otherwise null.
  [[nodiscard]] std::byte* skip_copy_of(int index) noexcept {
    std::byte* place = in_scratch_ ? tensors_.dense(ranges_[index].first, ranges_[index].count) : nullptr;
    if (place != nullptr) ranges_[index] = {};
    return place;
  }

 private:
  template <class Copy>
  void for_each_copy(Copy copy) const noexcept {
    for (int i = 0; in_scratch_ && i < std::ssize(ranges_); ++i) {
      if (ranges_[i].count != 0) copy(ranges_[i], blocks_[i]);
    }
  }

  const FlatTensors& tensors_;
  Ranges ranges_;
  Blocks blocks_;
  bool in_scratch_ = false;
};

}  // namespace tutti::chunked
