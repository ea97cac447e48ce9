#pragma once

#include <tutti/format.hpp>

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace tutti {

/// A map from coordinates to ranks, written as sizes and strides in the style of CuTe. A `DeviceMesh` is one of these
/// over a list of ranks.
///
/// A layout is a list of *axes*, and an axis is a list of *modes*. The last of each varies fastest: `(2:4, 2:1)` is one
/// axis that counts 0, 1, 4, 5. A bad argument, or a number past 63 bits, throws `errc::invalid_argument`.
class TUTTI_API Layout {
 public:
  /// `size` ranks, at least one, that lie `stride` apart, which is not negative.
  struct Mode {
    std::int64_t size = 1;
    std::int64_t stride = 0;

    friend bool operator==(const Mode&, const Mode&) = default;
  };
  /// Its length is the product of the sizes of its modes.
  using Axis = std::vector<Mode>;

  /// A call that would have to list more ranks than this throws `errc::exhausted`.
  static constexpr std::int64_t max_listed = std::int64_t{1} << 24;

  /// No axes, and so the one rank 0.
  Layout() = default;
  explicit Layout(std::vector<Axis> axes);

  /// A layout with an axis of one mode for each size.
  static Layout row_major(const std::vector<std::int64_t>& sizes);
  static Layout strided(const std::vector<std::int64_t>& sizes, const std::vector<std::int64_t>& strides);

  /// The axes as they were given, not coalesced.
  [[nodiscard]] const std::vector<Axis>& axes() const noexcept { return axes_; }
  /// The number of axes.
  [[nodiscard]] int ndim() const noexcept { return static_cast<int>(axes_.size()); }
  /// One axis, as a layout. A negative `index` counts from the end.
  [[nodiscard]] Layout axis(int index) const;
  /// The length of each axis.
  [[nodiscard]] std::vector<std::int64_t> sizes() const;
  /// The number of coordinates.
  [[nodiscard]] std::int64_t numel() const noexcept { return numel_; }
  /// One more than the highest rank.
  [[nodiscard]] std::int64_t cosize() const noexcept { return cosize_; }

  /// The rank of the coordinate that is number `index` in row-major order.
  [[nodiscard]] std::int64_t operator()(std::int64_t index) const;

  /// The same modes, as one axis.
  [[nodiscard]] Layout nest() const;
  /// The same ranks, as one axis with as few modes as possible.
  [[nodiscard]] Layout coalesce() const;
  /// The axes from `start` up to `end` replaced by those of `other`.
  [[nodiscard]] Layout splice(int start, int end, const Layout& other) const;
  /// `i -> (*this)(inner(i))`, with the axis sizes of `inner`. Throws if no layout is that function.
  [[nodiscard]] Layout composition(const Layout& inner) const;
  /// One axis: the ascending offsets at which copies of this layout cover a world exactly once. `world_size` is first
  /// rounded up to a multiple of the largest size times stride. Throws unless `is_orthogonal()`.
  [[nodiscard]] Layout complement(std::int64_t world_size) const;

  /// Whether no rank repeats.
  [[nodiscard]] bool is_injective() const;
  /// Whether, beyond that, copies can fill its gaps: each stride is a multiple of the next smaller one times its size.
  [[nodiscard]] bool is_orthogonal() const;
  /// Whether copies can cover the ranks below `world_size` exactly once.
  [[nodiscard]] bool tiles(std::int64_t world_size) const;

  /// The ranks, in row-major order.
  [[nodiscard]] std::vector<std::int64_t> all_ranks_from_zero() const;
  /// The ranks of each copy. Throws unless `tiles(world_size)`.
  [[nodiscard]] std::vector<std::vector<std::int64_t>> global_ranks(std::int64_t world_size) const;
  /// The ranks, each `r` replaced by `rank_map[r]`, as an `i32` tensor of shape {copies, sizes()...}.
  [[nodiscard]] Tensor remap_to_tensor(std::span<const int> rank_map) const;

  /// Whether each axis counts the same ranks, however its modes are written.
  bool operator==(const Layout& other) const;

 private:
  std::vector<Axis> axes_;
  std::int64_t numel_ = 1;
  std::int64_t cosize_ = 1;
};

/// Each mode as size:stride, with brackets round an axis that has not just one: "[2:8, (2:4, 2:1)]".
TUTTI_API std::string to_string(const Layout& layout);

}  // namespace tutti

template <>
struct fmt::formatter<tutti::Layout> : tutti::detail::Formatter {};
