#include <tutti/format.hpp>
#include <tutti/tensor.hpp>

#include <algorithm>
#include <optional>
#include <string>
#include <utility>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

/// `shape` with its -1, if it has one, replaced so that it holds the elements of `tensor`.
Shape infer_shape(const Shape& shape, const Tensor& tensor) {
  const auto unknowns = std::ranges::count(shape, -1);
  if (unknowns > 1) reject("reshape: shape {} has more than one -1", shape);
  Shape result = shape;
  if (unknowns == 1) {
    if (std::ranges::min(shape) < -1) reject("reshape: shape {} has a negative size other than -1", shape);
    std::int64_t& unknown = *std::ranges::find(result, -1);
    unknown = 1;
    const std::int64_t known = checked_numel(result, tensor.dtype());
    if (known == 0) reject("reshape: the -1 in shape {} cannot be inferred beside a 0", shape);
    unknown = tensor.numel() / known;
  }
  if (checked_numel(result, tensor.dtype()) != tensor.numel()) {
    reject("reshape: shape {} does not fit the {} elements of shape {}", shape, tensor.numel(), tensor.shape());
  }
  return result;
}

/// Strides with which `shape` walks the elements of a non-empty `tensor` in their order, if there are any.
///
/// From the innermost, each new dimension is cut from a run of evenly spaced elements. When the run is not a multiple
/// of the new size it takes in the next old dimension, which must then keep the spacing.
std::optional<Strides> restride(const Tensor& tensor, const Shape& shape) {
  Strides strides = shape;
  std::size_t old_dim = tensor.shape().size();
  std::int64_t run = 1;
  std::int64_t spacing = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    while (run % shape[dim] != 0) {
      const std::int64_t size = tensor.shape()[--old_dim];
      const std::int64_t stride = tensor.strides()[old_dim];
      if (size == 1) continue;
      if (run == 1) spacing = stride;
      if (stride - spacing != (run - 1) * spacing) return std::nullopt;
      run *= size;
    }
    strides[dim] = spacing;
    run /= shape[dim];
    if (run != 1) spacing *= shape[dim];
  }
  return strides;
}

Shape without(const Shape& values, std::size_t dim) {
  Shape result;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (i != dim) result.push_back(values[i]);
  }
  return result;
}

Shape with(Shape values, std::size_t dim, std::int64_t value) {
  values.push_back(value);
  for (std::size_t i = values.size() - 1; i > dim; --i) std::swap(values[i], values[i - 1]);
  return values;
}

}  // namespace

Tensor Tensor::view(const Shape& shape, const Strides& strides, std::int64_t offset) const {
  Tensor result = *this;
  result.set_geometry(shape, strides);
  // An empty view's offset may point outside the storage, or the storage may be null.
  if (result.numel_ != 0) result.data_ += offset * static_cast<std::int64_t>(size_of(dtype_));
  return result;
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Shape target = infer_shape(shape, *this);
  const std::optional<Strides> strides = contiguous_ ? dense_strides(target) : restride(*this, target);
  if (!strides) {
    reject("reshape: shape {} cannot view a tensor of shape {} and strides {}; call contiguous() first", shape, shape_,
           strides_);
  }
  return view(target, *strides);
}

Tensor Tensor::narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
  const int axis = wrap_dim(dim, ndim());
  const std::int64_t first = start < 0 ? start + shape_[axis] : start;
  if (first < 0 || length < 0 || length > shape_[axis] - first) {
    reject("narrow: start {} and length {} do not fit dim {} of shape {}", start, length, dim, shape_);
  }
  Shape shape = shape_;
  shape[axis] = length;
  return view(shape, strides_, length == 0 ? 0 : first * strides_[axis]);
}

Tensor Tensor::select(std::int64_t dim, std::int64_t index) const {
  const int axis = wrap_dim(dim, ndim());
  const std::int64_t entry = index < 0 ? index + shape_[axis] : index;
  if (entry < 0 || entry >= shape_[axis]) reject("select: index {} is outside dim {} of shape {}", index, dim, shape_);
  return view(without(shape_, axis), without(strides_, axis), entry * strides_[axis]);
}

Tensor Tensor::transpose(std::int64_t a, std::int64_t b) const {
  const int first = wrap_dim(a, ndim());
  const int second = wrap_dim(b, ndim());
  Shape shape = shape_;
  Strides strides = strides_;
  std::swap(shape[first], shape[second]);
  std::swap(strides[first], strides[second]);
  return view(shape, strides);
}

Tensor Tensor::permute(const Shape& order) const {
  if (order.size() != shape_.size()) {
    reject("permute: order {} needs one entry for each size of shape {}", order, shape_);
  }
  Shape shape;
  Strides strides;
  unsigned taken = 0;
  for (const std::int64_t dim : order) {
    const int axis = wrap_dim(dim, ndim());
    if ((taken & (1U << axis)) != 0) reject("permute: order {} repeats dim {}", order, axis);
    taken |= 1U << axis;
    shape.push_back(shape_[axis]);
    strides.push_back(strides_[axis]);
  }
  return view(shape, strides);
}

Tensor Tensor::unsqueeze(std::int64_t dim) const {
  const int axis = wrap_dim(dim, ndim() + 1);
  const Shape shape = with(shape_, axis, 1);
  return view(shape, with(strides_, axis, dense_strides(shape)[axis]));
}

Tensor Tensor::expand(const Shape& shape) const {
  if (shape.size() < shape_.size()) reject("expand: shape {} has fewer dimensions than the tensor's {}", shape, shape_);
  const std::size_t added = shape.size() - shape_.size();
  Shape target = shape;
  Strides strides;
  for (std::size_t dim = 0; dim < added; ++dim) strides.push_back(0);
  for (std::size_t dim = 0; dim < shape_.size(); ++dim) {
    std::int64_t& size = target[added + dim];
    if (size == -1) size = shape_[dim];
    if (size != shape_[dim] && shape_[dim] != 1) {
      reject("expand: shape {} changes dim {} of shape {}, whose size is not 1", shape, dim, shape_);
    }
    strides.push_back(size == shape_[dim] ? strides_[dim] : 0);
  }
  return view(target, strides);
}

Tensor Tensor::as_strided(const Shape& shape, const Strides& strides, std::int64_t offset) const {
  const bool has_elements = checked_numel(shape, dtype_) != 0;
  const OffsetRange wanted = checked_offsets(shape, strides, dtype_);
  const OffsetRange held = checked_offsets(shape_, strides_, dtype_);
  if (has_elements && (numel_ == 0 || offset < held.lowest - wanted.lowest || offset > held.highest - wanted.highest)) {
    reject("as_strided: shape {}, strides {} and offset {} reach outside a tensor of shape {} and strides {}", shape,
           strides, offset, shape_, strides_);
  }
  return view(shape, strides, offset);
}

std::vector<Tensor> Tensor::chunk(std::int64_t count, std::int64_t dim) const {
  if (count < 1) reject("chunk: count is {}, but must be at least 1", count);
  const std::int64_t total = size(dim);
  if (total == 0) {
    std::vector<Tensor> chunks = reserve_views(count, "chunk");
    chunks.assign(count, *this);
    return chunks;
  }
  const std::int64_t each = ((total - 1) / count) + 1;
  std::vector<Tensor> chunks = reserve_views(((total - 1) / each) + 1, "chunk");
  for (std::int64_t start = 0; start < total;) {
    const std::int64_t length = std::min(each, total - start);
    chunks.push_back(narrow(dim, start, length));
    start += length;
  }
  return chunks;
}

std::vector<Tensor> Tensor::split(std::span<const std::int64_t> sizes, std::int64_t dim) const {
  const std::int64_t total = size(dim);
  std::vector<Tensor> parts = reserve_views(std::ssize(sizes), "split");
  std::int64_t start = 0;
  for (const std::int64_t length : sizes) {
    if (length < 0 || length > total - start) break;
    parts.push_back(narrow(dim, start, length));
    start += length;
  }
  if (parts.size() != sizes.size() || start != total) {
    reject("split: sizes [{}] must not be negative, and must add up to {}, the size of dim {} of shape {}",
           joined(sizes), total, dim, shape_);
  }
  return parts;
}

}  // namespace tutti
