#include "tensor/gpu_copy.hpp"

#include <algorithm>

namespace tutti {
namespace {

/// A dimension of a copy, with its strides in bytes.
struct Axis {
  std::int64_t size;
  std::int64_t to;
  std::int64_t from;
};

void visit_all(std::span<const Axis> axes, cuda::Rows rows, const std::function<void(const cuda::Rows&)>& visit) {
  if (axes.empty()) return visit(rows);
  for (std::int64_t index = 0; index < axes.back().size; ++index) {
    if (index > 0) {
      rows.to += axes.back().to;
      rows.from += axes.back().from;
    }
    visit_all(axes.first(axes.size() - 1), rows, visit);
  }
}

}  // namespace

void for_each_copy(const Tensor& to, const Tensor& from, const std::function<void(const cuda::Rows&)>& visit) {
  if (to.numel() == 0) return;
  // The bytes of an element are the innermost axis, and any axis that continues the one within it joins that.
  const auto element_bytes = static_cast<std::int64_t>(size_of(to.dtype()));
  std::vector<Axis> axes{{.size = element_bytes, .to = 1, .from = 1}};
  for (int dim = to.ndim(); dim-- > 0;) {
    const Axis axis{to.shape()[dim], to.strides()[dim] * element_bytes, from.strides()[dim] * element_bytes};
    Axis& inner = axes.back();
    if (axis.to == inner.to * inner.size && axis.from == inner.from * inner.size) {
      inner.size *= axis.size;
    } else if (axis.size > 1) {
      axes.push_back(axis);
    }
  }
  const std::int64_t width = axes.front().size;
  axes.erase(axes.begin());
  cuda::Rows rows{.to = static_cast<std::byte*>(to.mutable_data()),
                  .from = static_cast<const std::byte*>(from.data()),
                  .width = static_cast<std::size_t>(width)};
  const auto height_of = [&](const Axis& axis) {
    const auto [least, most] = std::minmax(axis.to, axis.from);
    return least >= width && std::cmp_less_equal(most, cuda::Rows::max_pitch) ? axis.size : 0;
  };
  if (const auto tallest = std::ranges::max_element(axes, {}, height_of);
      tallest != axes.end() && height_of(*tallest) > 0) {
    rows.height = tallest->size;
    rows.to_pitch = tallest->to;
    rows.from_pitch = tallest->from;
    axes.erase(tallest);
  }
  visit_all(axes, rows, visit);
}

void copy_on_gpu(const Tensor& to, const Tensor& from) {
  const cuda::Queue queue = queue_of(to);
  const cuda::Queue other = queue_of(from);
  if (other != queue) cuda::Event(other).stream_wait(queue);
  for_each_copy(to, from, [&](const cuda::Rows& rows) { cuda::copy_rows(rows, queue); });
  // The other stream may go on to change or free the source.
  if (other != queue) cuda::Event(queue).stream_wait(other);
}

}  // namespace tutti
