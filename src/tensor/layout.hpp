#pragma once

#include <tutti/tensor.hpp>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti {

/// The addresses from `begin` up to, but not including, `end`.
struct Extent {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

/// Evenly spaced elements.
struct Row {
  std::byte* data = nullptr;
  std::int64_t count = 0;
  std::int64_t stride_bytes = 0;
};

/// Where a tensor's elements are, in row-major order, described with as few dimensions as possible. It owns nothing.
class ElementLayout {
 public:
  /// `tensor` must have elements.
  explicit ElementLayout(const Tensor& tensor) noexcept;

  /// `count` contiguous elements, at least one.
  ElementLayout(std::byte* data, std::int64_t count, std::int64_t element_bytes) noexcept;

  [[nodiscard]] std::int64_t count() const noexcept { return count_; }

  /// The addresses from the lowest element to the end of the highest.
  [[nodiscard]] Extent extent() const noexcept;

  /// If both are contiguous and `next` starts where this ends, grows to include it and returns true.
  bool absorb(const ElementLayout& next) noexcept;

  /// Packs `count` elements, starting with element `first`.
  void read(std::int64_t first, std::int64_t count, std::byte* to) const noexcept;

  /// The inverse of `read`.
  void write(std::int64_t first, std::int64_t count, const std::byte* from) const noexcept;

  /// Calls `visit(row)` along `count` elements from element `first`, until it returns false. True if it never did.
  template <class Visit>
  [[nodiscard]] bool for_each_row(std::int64_t first, std::int64_t count, Visit visit) const {
    std::array<std::int64_t, Shape::max_dims> index{};
    std::int64_t offset = 0;  // Of the current row's element 0.
    for (std::size_t dim = 0; first != 0; ++dim) {
      index[dim] = first % dims_[dim].size;
      first /= dims_[dim].size;
      if (dim != 0) offset += index[dim] * dims_[dim].stride_bytes;
    }
    const Dim inner = dims_[0];
    for (std::int64_t start = index[0]; count != 0; start = 0) {
      const std::int64_t length = std::min(count, inner.size - start);
      if (!visit(Row{data_ + offset + (start * inner.stride_bytes), length, inner.stride_bytes})) return false;
      count -= length;
      if (count == 0) break;
      std::size_t dim = 1;
      for (; ++index[dim] == dims_[dim].size; ++dim) {
        offset -= (dims_[dim].size - 1) * dims_[dim].stride_bytes;
        index[dim] = 0;
      }
      offset += dims_[dim].stride_bytes;
    }
    return true;
  }

 private:
  struct Dim {
    std::int64_t size = 1;
    std::int64_t stride_bytes = 0;
  };

  [[nodiscard]] bool is_dense() const noexcept { return ndim_ == 1 && dims_[0].stride_bytes == element_bytes_; }

  std::byte* data_;
  std::int64_t count_;
  std::int64_t element_bytes_;
  std::size_t ndim_ = 1;
  std::array<Dim, Shape::max_dims> dims_;  // Innermost first.
};

}  // namespace tutti
