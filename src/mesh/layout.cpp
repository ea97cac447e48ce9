#include <tutti/layout.hpp>

#include <algorithm>
#include <functional>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

std::int64_t exact_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) reject("the layout is too large: {} times {} is past 63 bits", a, b);
  return product;
}

/// The fewest modes that give the ranks of `layout`, smallest stride first.
Layout::Axis modes_by_stride(const Layout& layout) {
  Layout::Axis modes = layout.coalesce().axes().front();
  std::ranges::sort(modes, {}, &Layout::Mode::stride);
  return modes;
}

/// After how many ranks the pattern of an orthogonal layout and its gaps repeats.
std::int64_t period_of(const Layout& layout) {
  const Layout::Axis modes = modes_by_stride(layout);
  return modes.empty() ? 1 : exact_product(modes.back().size, modes.back().stride);
}

void check_listable(std::int64_t count) {
  if (count <= Layout::max_listed) return;
  raise(errc::exhausted, "a layout cannot list {} ranks: the most is {}", count, Layout::max_listed);
}

}  // namespace

Layout::Layout(std::vector<Axis> axes) : axes_(std::move(axes)) {
  for (const Axis& modes : axes_) {
    for (const auto [size, stride] : modes) {
      if (size < 1 || stride < 0) {
        reject("the mode {}:{} needs a size of at least 1 and a stride of at least 0", size, stride);
      }
      numel_ = exact_product(numel_, size);
      if (__builtin_add_overflow(cosize_, exact_product(size - 1, stride), &cosize_)) {
        reject("the layout is too large: with the mode {}:{}, its ranks are past 63 bits", size, stride);
      }
    }
  }
}

Layout Layout::row_major(const std::vector<std::int64_t>& sizes) {
  std::vector<std::int64_t> strides(sizes.size(), 1);
  for (std::size_t i = sizes.size(); i-- > 1;) {
    strides[i - 1] = exact_product(strides[i], std::max<std::int64_t>(sizes[i], 1));
  }
  return strided(sizes, strides);
}

Layout Layout::strided(const std::vector<std::int64_t>& sizes, const std::vector<std::int64_t>& strides) {
  if (sizes.size() != strides.size()) {
    reject("strides [{}] need one entry for each of the sizes [{}]", joined(strides), joined(sizes));
  }
  std::vector<Axis> axes;
  axes.reserve(sizes.size());
  for (std::size_t i = 0; i < sizes.size(); ++i) axes.push_back({{.size = sizes[i], .stride = strides[i]}});
  return Layout(std::move(axes));
}

Layout Layout::axis(int index) const { return Layout(std::vector<Axis>{axes_[wrap_dim(index, ndim())]}); }

std::vector<std::int64_t> Layout::sizes() const {
  std::vector<std::int64_t> lengths;
  for (const Axis& modes : axes_) {
    lengths.push_back(1);
    for (const Mode& mode : modes) lengths.back() *= mode.size;
  }
  return lengths;
}

std::int64_t Layout::operator()(std::int64_t index) const {
  if (index < 0 || index >= numel_) reject("index {} of the layout {} must be from 0 to {}", index, *this, numel_ - 1);
  std::int64_t rank = 0;
  std::int64_t weight = numel_;
  for (const Axis& modes : axes_) {
    for (const auto [size, stride] : modes) {
      weight /= size;
      rank += index / weight % size * stride;
    }
  }
  return rank;
}

Layout Layout::nest() const {
  Axis all;
  for (const Axis& modes : axes_) all.insert(all.end(), modes.begin(), modes.end());
  return Layout(std::vector<Axis>{all});
}

Layout Layout::coalesce() const {
  Axis merged;
  for (const Axis& modes : axes_) {
    for (const auto [size, stride] : modes) {
      if (size == 1) continue;
      if (!merged.empty() && merged.back().stride - stride == (size - 1) * stride) {
        merged.back() = {.size = merged.back().size * size, .stride = stride};
      } else {
        merged.push_back({.size = size, .stride = stride});
      }
    }
  }
  return Layout(std::vector<Axis>{merged});
}

Layout Layout::splice(int start, int end, const Layout& other) const {
  if (start < 0 || start > end || end > ndim()) {
    reject("splice: start={} and end={} must be in order, and from 0 to {}", start, end, ndim());
  }
  std::vector<Axis> axes(axes_.begin(), axes_.begin() + start);
  axes.insert(axes.end(), other.axes_.begin(), other.axes_.end());
  axes.insert(axes.end(), axes_.begin() + end, axes_.end());
  return Layout(std::move(axes));
}

Layout Layout::complement(std::int64_t world_size) const {
  if (world_size < 1) reject("complement: world_size={} must be at least 1", world_size);
  if (!is_orthogonal()) reject("complement: copies of the layout {} cannot cover a world exactly once", *this);
  Axis gaps;
  std::int64_t filled = 1;
  for (const auto [size, stride] : modes_by_stride(*this)) {
    gaps.push_back({.size = stride / filled, .stride = filled});
    filled = exact_product(size, stride);
  }
  gaps.push_back({.size = ((world_size - 1) / filled) + 1, .stride = filled});
  std::ranges::reverse(gaps);
  return Layout(std::vector<Axis>{gaps}).coalesce();
}

bool Layout::is_injective() const {
  if (numel_ > cosize_) return false;
  std::int64_t highest = 0;
  bool is_layered = true;
  for (const auto [size, stride] : modes_by_stride(*this)) {
    if (stride == 0) return false;
    is_layered = is_layered && stride > highest;
    highest += (size - 1) * stride;
  }
  if (is_layered) return true;
  // Modes that interleave may yet miss each other, as 2:3 and 3:2 do. In general that is a subset-sum problem.
  std::vector<std::int64_t> ranks = all_ranks_from_zero();
  std::ranges::sort(ranks);
  return std::ranges::adjacent_find(ranks) == ranks.end();
}

bool Layout::is_orthogonal() const {
  Mode below{.size = 1, .stride = 1};
  for (const Mode& mode : modes_by_stride(*this)) {
    if (mode.stride == 0 || mode.stride % below.stride != 0 || mode.stride / below.stride % below.size != 0) {
      return false;
    }
    below = mode;
  }
  return true;
}

bool Layout::tiles(std::int64_t world_size) const {
  return world_size >= cosize_ && is_orthogonal() && world_size % period_of(*this) == 0;
}

std::vector<std::int64_t> Layout::all_ranks_from_zero() const {
  check_listable(numel_);
  std::vector<std::int64_t> ranks(numel_);
  const Axis modes = coalesce().axes_.front();
  std::int64_t known = 1;
  for (const auto [size, stride] : modes | std::views::reverse) {
    for (std::int64_t i = known; i < known * size; ++i) ranks[i] = ranks[i - known] + stride;
    known *= size;
  }
  return ranks;
}

std::vector<std::vector<std::int64_t>> Layout::global_ranks(std::int64_t world_size) const {
  if (!tiles(world_size)) reject("copies of the layout {} cannot cover {} ranks exactly once", *this, world_size);
  check_listable(world_size);
  const std::vector<std::int64_t> first = all_ranks_from_zero();
  std::vector<std::vector<std::int64_t>> copies;
  for (const std::int64_t offset : complement(world_size).all_ranks_from_zero()) {
    for (std::int64_t& rank : copies.emplace_back(first)) rank += offset;
  }
  return copies;
}

Tensor Layout::remap_to_tensor(std::span<const int> rank_map) const {
  const std::vector<std::vector<std::int64_t>> copies = global_ranks(std::ssize(rank_map));
  Shape shape(copies.size());
  for (const std::int64_t size : sizes()) shape.push_back(size);
  Tensor tensor = Tensor::empty(shape, DType::i32);
  auto next = tensor.span<int>().begin();
  for (const std::vector<std::int64_t>& copy : copies) {
    for (const std::int64_t rank : copy) *next++ = rank_map[rank];
  }
  return tensor;
}

bool Layout::operator==(const Layout& other) const {
  return sizes() == other.sizes() && coalesce().axes_ == other.coalesce().axes_;
}

std::string to_string(const Layout& layout) {
  std::vector<std::string> axes;
  for (const Layout::Axis& axis : layout.axes()) {
    std::vector<std::string> modes;
    for (const auto [size, stride] : axis) modes.push_back(fmt::format("{}:{}", size, stride));
    axes.push_back(modes.size() == 1 ? modes.front() : fmt::format("({})", joined(modes)));
  }
  return fmt::format("[{}]", joined(axes));
}

}  // namespace tutti
