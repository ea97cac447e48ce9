#include "tensor/layout.hpp"

#include <cstring>
#include <tuple>

namespace tutti {
namespace {

template <std::size_t element_bytes>
void copy_each(std::byte* to, std::int64_t to_stride, const std::byte* from, std::int64_t from_stride,
               std::int64_t count) noexcept {
  for (std::int64_t i = 0; i < count; ++i) std::memcpy(to + (i * to_stride), from + (i * from_stride), element_bytes);
}

void copy_row(std::byte* to, std::int64_t to_stride, const std::byte* from, std::int64_t from_stride,
              std::int64_t count, std::int64_t element_bytes) noexcept {
  if (to_stride == element_bytes && from_stride == element_bytes) {
    std::memcpy(to, from, count * element_bytes);
    return;
  }
  switch (element_bytes) {
    case 1: copy_each<1>(to, to_stride, from, from_stride, count); break;
    case 2: copy_each<2>(to, to_stride, from, from_stride, count); break;
    case 4: copy_each<4>(to, to_stride, from, from_stride, count); break;
    case 8: copy_each<8>(to, to_stride, from, from_stride, count); break;
    default: copy_each<16>(to, to_stride, from, from_stride, count); break;
  }
}

}  // namespace

ElementLayout::ElementLayout(std::byte* data, std::int64_t count, std::int64_t element_bytes) noexcept
    : data_(data), count_(count), element_bytes_(element_bytes) {
  dims_[0] = {.size = count, .stride_bytes = element_bytes};
}

ElementLayout::ElementLayout(const Tensor& tensor) noexcept
    : ElementLayout(static_cast<std::byte*>(const_cast<void*>(tensor.data())), tensor.numel(),
                    static_cast<std::int64_t>(size_of(tensor.dtype()))) {
  if (tensor.is_contiguous()) return;
  ndim_ = 0;
  for (std::size_t dim = tensor.shape().size(); dim-- > 0;) {
    const Dim outer{.size = tensor.shape()[dim], .stride_bytes = tensor.strides()[dim] * element_bytes_};
    if (outer.size == 1) continue;
    if (ndim_ != 0) {
      Dim& inner = dims_[ndim_ - 1];
      if (outer.stride_bytes - inner.stride_bytes == (inner.size - 1) * inner.stride_bytes) {
        inner.size *= outer.size;
        continue;
      }
    }
    dims_[ndim_++] = outer;
  }
}

Extent ElementLayout::extent() const noexcept {
  const auto first = reinterpret_cast<std::uintptr_t>(data_);
  Extent extent{.begin = first, .end = first + element_bytes_};
  for (std::size_t dim = 0; dim < ndim_; ++dim) {
    const std::int64_t distance = (dims_[dim].size - 1) * dims_[dim].stride_bytes;
    (distance < 0 ? extent.begin : extent.end) += distance;
  }
  return extent;
}

bool ElementLayout::absorb(const ElementLayout& next) noexcept {
  if (!is_dense() || !next.is_dense() || data_ + (count_ * element_bytes_) != next.data_) return false;
  count_ += next.count_;
  dims_[0].size = count_;
  return true;
}

void ElementLayout::read(std::int64_t first, std::int64_t count, std::byte* to) const noexcept {
  std::ignore = for_each_row(first, count, [&to, bytes = element_bytes_](const Row& row) {
    copy_row(to, bytes, row.data, row.stride_bytes, row.count, bytes);
    to += row.count * bytes;
    return true;
  });
}

void ElementLayout::write(std::int64_t first, std::int64_t count, const std::byte* from) const noexcept {
  std::ignore = for_each_row(first, count, [&from, bytes = element_bytes_](const Row& row) {
    copy_row(row.data, row.stride_bytes, from, bytes, row.count, bytes);
    from += row.count * bytes;
    return true;
  });
}

}  // namespace tutti
