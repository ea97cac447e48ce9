#pragma once

#include <tutti/tensor.hpp>

#include <cstdint>

namespace tutti {

/// `dim` in [0, ndim), counting from the end if it is negative. Throws if there is no such dimension.
int wrap_dim(std::int64_t dim, int ndim);

/// The product of `shape`. Throws if a size is negative or the bytes would not fit in 63 bits.
std::int64_t checked_numel(const Shape& shape, DType dtype);

/// The row-major strides of a shape that has passed `checked_numel`.
Strides dense_strides(const Shape& shape) noexcept;
/// Sets `strides`, which has an entry for each dimension, to `dense_strides(shape)`.
void make_dense(const Shape& shape, Strides& strides) noexcept;

/// The offsets, in elements, of the lowest and the highest element from the first.
struct OffsetRange {
  std::int64_t lowest = 0;
  std::int64_t highest = 0;
};

/// The offsets that a view spans. Throws unless there is one stride per dimension and the distance in bytes fits in 63
/// bits. Dimensions of size 0 count as 1.
OffsetRange checked_offsets(const Shape& shape, const Strides& strides, DType dtype);

/// Whether the spans from each tensor's lowest address to its highest meet. False if either is empty.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Whether two indices reach one element, as after `expand`. Exact.
bool overlaps_itself(const Tensor& tensor);

/// Throws unless `to` can be overwritten with `from`. Errors name `call`.
void check_copy(const Tensor& to, const Tensor& from, std::string_view call);

/// An empty list with the capacity for `count` views. Throws `errc::exhausted`, in the name of `call`, if that is more
/// than `Tensor::max_views` or than memory allows.
std::vector<Tensor> reserve_views(std::int64_t count, std::string_view call);

}  // namespace tutti
