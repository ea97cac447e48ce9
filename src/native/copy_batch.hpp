#pragma once

#include <algorithm>
#include <array>

#include "kernels/copy.hpp"

namespace tutti::native {

/// Copies into the output that wait for the next copy to a peer, so that all are interleaved. Lines are then on
/// their way from another core while local ones are copied.
class CopyBatch {
 public:
  /// The steps that the copies belong to.
  [[nodiscard]] std::span<const std::size_t> steps() const noexcept { return std::span(steps_).first(size_); }
  [[nodiscard]] bool has(std::size_t step) const noexcept { return std::ranges::count(steps(), step) > 0; }
  [[nodiscard]] bool has_room() const noexcept { return size_ < capacity; }
  [[nodiscard]] bool is_waiting() const noexcept { return size_ > 0 && !is_made_; }
  [[nodiscard]] bool is_made() const noexcept { return is_made_; }

  void add(std::size_t step, const kernels::Copy& copy) noexcept {
    steps_[size_] = step;
    copies_[size_++] = copy;
  }

  /// Makes the copies that wait.
  void make() noexcept { copy_interleaved(size_); }
  /// Makes the copies that wait, and `last` with them.
  void make_with(const kernels::Copy& last) noexcept {
    copies_[size_] = last;
    copy_interleaved(size_ + 1);
  }

  void clear() noexcept {
    size_ = 0;
    is_made_ = false;
  }

 private:
  /// With more than four copies at once, their lines evict each other from the first-level cache.
  static constexpr std::size_t capacity = 3;

  void copy_interleaved(std::size_t count) noexcept {
    kernels::copy_together(std::span(copies_).first(count));
    is_made_ = true;
  }

  std::array<kernels::Copy, capacity + 1> copies_{};
  std::array<std::size_t, capacity> steps_{};
  std::size_t size_ = 0;
  bool is_made_ = false;
};

}  // namespace tutti::native
