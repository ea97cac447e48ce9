// The composition of layouts. An index into a layout is a number with a digit for each mode. If the inner layout's
// modes can be cut so that each piece moves one digit, and no digit ever carries, the result follows from the strides.
// Otherwise it is a layout only by luck, which listing its ranks decides.

#include <tutti/layout.hpp>

#include <algorithm>
#include <optional>

#include "base/raise.hpp"

namespace tutti {
namespace {

/// Adds the pieces of `mode` to the front of `pieces`, and takes from `headroom` how much they move each of `digits`.
/// Returns false if there is no such cut.
bool cut_at_digits(Layout::Mode mode, const Layout::Axis& digits, std::vector<std::int64_t>& headroom,
                   Layout::Axis& pieces) {
  if (mode.stride == 0) {
    pieces.insert(pieces.begin(), mode);
    return true;
  }
  for (std::size_t place = digits.size(); place-- > 0 && mode.size > 1;) {
    const auto [base, stride] = digits[place];
    if (mode.stride % base == 0) {
      mode.stride /= base;
      continue;
    }
    std::int64_t taken = mode.size;
    if ((mode.size - 1) * mode.stride >= base) {
      if (base % mode.stride != 0 || mode.size % (base / mode.stride) != 0) return false;
      taken = base / mode.stride;
    }
    headroom[place] -= (taken - 1) * mode.stride;
    if (headroom[place] < 0) return false;
    pieces.insert(pieces.begin(), {.size = taken, .stride = mode.stride * stride});
    mode = {.size = mode.size / taken, .stride = 1};
  }
  return mode.size == 1;
}

std::optional<Layout> compose_by_strides(const Layout& outer, const Layout& inner) {
  const Layout::Axis digits = outer.coalesce().axes().front();
  std::vector<std::int64_t> headroom;
  for (const Layout::Mode& digit : digits) headroom.push_back(digit.size - 1);
  std::vector<Layout::Axis> axes(inner.ndim());
  for (int axis = 0; axis < inner.ndim(); ++axis) {
    const Layout::Axis modes = inner.axis(axis).coalesce().axes().front();
    for (const Layout::Mode& mode : modes | std::views::reverse) {
      if (!cut_at_digits(mode, digits, headroom, axes[axis])) return std::nullopt;
    }
  }
  return Layout(std::move(axes));
}

std::vector<std::int64_t> list_composition(const Layout& outer, const Layout& inner) {
  std::vector<std::int64_t> ranks = inner.all_ranks_from_zero();
  for (std::int64_t& rank : ranks) rank = outer(rank);
  return ranks;
}

/// The modes that count `ranks`, if any do: each is the longest evenly spaced run. Otherwise some that do not.
Layout::Axis guess_modes(const std::vector<std::int64_t>& ranks) {
  Layout::Axis modes;
  for (std::int64_t step = 1; step < std::ssize(ranks); step *= modes.front().size) {
    std::int64_t size = 2;
    while (size * step < std::ssize(ranks) && ranks[size * step] - ranks[(size - 1) * step] == ranks[step]) ++size;
    modes.insert(modes.begin(), {.size = size, .stride = ranks[step]});
  }
  return modes;
}

std::optional<Layout> compose_by_listing(const Layout& outer, const Layout& inner) {
  const std::vector<std::int64_t> ranks = list_composition(outer, inner);
  std::vector<Layout::Axis> axes(inner.ndim());
  for (int axis = 0; axis < inner.ndim(); ++axis) axes[axis] = guess_modes(list_composition(outer, inner.axis(axis)));
  Layout guess(std::move(axes));
  if (guess.sizes() != inner.sizes() || guess.all_ranks_from_zero() != ranks) return std::nullopt;
  return guess;
}

}  // namespace

Layout Layout::composition(const Layout& inner) const {
  if (inner.cosize() > numel_) {
    reject("composition: {} reaches index {}, but {} has only 0 to {}", inner, inner.cosize() - 1, *this, numel_ - 1);
  }
  std::optional<Layout> composed = compose_by_strides(*this, inner);
  if (!composed) composed = compose_by_listing(*this, inner);
  if (!composed) reject("composition: {} after {} is not a layout", *this, inner);
  return *composed;
}

}  // namespace tutti
