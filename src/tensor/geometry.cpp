#include "tensor/geometry.hpp"

#include <tutti/format.hpp>

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/raise.hpp"
#include "tensor/layout.hpp"

namespace tutti {
namespace {

/// Whether each dimension steps over everything that those with shorter strides reach, as in every ordinary view.
bool is_nested(const Shape& shape, const Strides& strides) {
  for (std::size_t outer = 0; outer < shape.size(); ++outer) {
    if (shape[outer] == 1) continue;
    std::int64_t offsets = 0;
    for (std::size_t inner = 0; inner < shape.size(); ++inner) {
      if (inner != outer && std::abs(strides[inner]) <= std::abs(strides[outer])) {
        offsets += (shape[inner] - 1) * std::abs(strides[inner]);
      }
    }
    if (std::abs(strides[outer]) <= offsets) return false;
  }
  return true;
}

/// Whether two elements share an address. Visits every element, with one bit of memory for each that the tensor spans.
bool repeats_an_address(const Tensor& tensor) {
  const ElementLayout layout(tensor);
  const Extent extent = layout.extent();
  const std::size_t element_bytes = size_of(tensor.dtype());
  std::vector<bool> seen((extent.end - extent.begin) / element_bytes);
  return !layout.for_each_row(0, layout.count(), [&](const Row& row) {
    for (std::int64_t i = 0; i < row.count; ++i) {
      const auto address = reinterpret_cast<std::uintptr_t>(row.data + (i * row.stride_bytes));
      auto mark = seen[(address - extent.begin) / element_bytes];
      if (mark) return false;
      mark = true;
    }
    return true;
  });
}

}  // namespace

void Shape::reject_extra(std::int64_t value) const {
  reject("shape {} cannot take another size, {}: a tensor has at most {} dimensions", *this, value, max_dims);
}

int wrap_dim(std::int64_t dim, int ndim) {
  if (ndim == 0) reject("dim {} is out of range: the tensor has no dimensions", dim);
  if (dim < -ndim || dim >= ndim) reject("dim {} is out of range [{}, {}]", dim, -ndim, ndim - 1);
  return static_cast<int>(dim < 0 ? dim + ndim : dim);
}

std::int64_t checked_numel(const Shape& shape, DType dtype) {
  auto bytes = static_cast<std::int64_t>(size_of(dtype));
  if (bytes == 0) detail::reject_dtype(dtype);
  std::int64_t numel = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) reject("shape {} has a negative size", shape);
    // An empty tensor's other sizes must fit too, since its strides are their products.
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(size, 1), &bytes)) {
      reject("shape {} of {} is too large: its bytes do not fit in 63 bits", shape, dtype);
    }
    numel *= size;
  }
  return numel;
}

std::vector<Tensor> reserve_views(std::int64_t count, std::string_view call) {
  if (count > Tensor::max_views) {
    raise(errc::exhausted, "{}: cannot make {} views: the most is {}", call, count, Tensor::max_views);
  }
  std::vector<Tensor> views;
  try {
    views.reserve(count);
  } catch (const std::bad_alloc&) {
    raise(errc::exhausted, "{}: there is no memory for {} views", call, count);
  }
  return views;
}

Strides dense_strides(const Shape& shape) noexcept {
  Strides strides = shape;
  make_dense(shape, strides);
  return strides;
}

void make_dense(const Shape& shape, Strides& strides) noexcept {
  std::int64_t stride = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    strides[dim] = stride;
    stride *= std::max<std::int64_t>(shape[dim], 1);
  }
}

OffsetRange checked_offsets(const Shape& shape, const Strides& strides, DType dtype) {
  if (strides.size() != shape.size()) reject("strides {} need one entry for each size of shape {}", strides, shape);
  const std::int64_t limit = (INT64_MAX / static_cast<std::int64_t>(size_of(dtype))) - 1;
  OffsetRange offsets;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const std::int64_t steps = std::max<std::int64_t>(shape[dim] - 1, 0);
    const std::int64_t longest = steps == 0 ? limit : (limit - (offsets.highest - offsets.lowest)) / steps;
    if (strides[dim] > longest || strides[dim] < -longest) {
      reject("strides {} are too large for shape {} of {}: the bytes do not fit in 63 bits", strides, shape, dtype);
    }
    (strides[dim] < 0 ? offsets.lowest : offsets.highest) += steps * strides[dim];
  }
  return offsets;
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  if (a.numel() == 0 || b.numel() == 0) return false;
  const Extent first = ElementLayout(a).extent();
  const Extent second = ElementLayout(b).extent();
  return first.begin < second.end && second.begin < first.end;
}

bool overlaps_itself(const Tensor& tensor) {
  if (tensor.is_contiguous() || is_nested(tensor.shape(), tensor.strides())) return false;
  for (int dim = 0; dim < tensor.ndim(); ++dim) {
    if (tensor.shape()[dim] > 1 && tensor.strides()[dim] == 0) return true;
  }
  return repeats_an_address(tensor);
}

void check_copy(const Tensor& to, const Tensor& from, std::string_view call) {
  std::ignore = to.mutable_data();
  if (from.dtype() != to.dtype()) reject("{}: source has dtype {}, not {}", call, from.dtype(), to.dtype());
  if (from.shape() != to.shape()) reject("{}: source has shape {}, not {}", call, from.shape(), to.shape());
  if (overlaps_itself(to)) {
    reject("{}: the destination, of shape {} and strides {}, overlaps itself", call, to.shape(), to.strides());
  }
}

}  // namespace tutti
