#pragma once

#include <tutti/detail/doctest.hpp>
#include <tutti/export.hpp>

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <ranges>
#include <string>
#include <type_traits>

namespace tutti {

/// One 64-bit integer per dimension, held inline: `{2, 3}`, `{n}`, or `{}` for a single element.
///
/// It has no `initializer_list` constructor, because g++ 12 rejects those inside a `co_await` expression.
class Shape {
 public:
  using value_type = std::int64_t;

  /// The most dimensions that a tensor can have.
  static constexpr std::size_t max_dims = 8;

  constexpr Shape() noexcept = default;

  template <std::integral... Integers>
    requires(sizeof...(Integers) >= 1 && sizeof...(Integers) <= max_dims)
  constexpr Shape(Integers... values) noexcept
      : values_{static_cast<std::int64_t>(values)...}, size_(sizeof...(Integers)) {}

  /// Throws `errc::invalid_argument` if there are more than `max_dims` values.
  template <std::ranges::input_range Range>
    requires std::integral<std::ranges::range_value_t<Range>>
  constexpr Shape(const Range& values) {
    for (const auto value : values) push_back(static_cast<std::int64_t>(value));
  }

  /// The number of dimensions.
  [[nodiscard]] constexpr std::size_t size() const noexcept { return size_; }
  [[nodiscard]] constexpr bool empty() const noexcept { return size_ == 0; }

  /// Unchecked: `dim` must be below `size()`.
  constexpr std::int64_t& operator[](std::size_t dim) noexcept { return values_[dim]; }
  constexpr const std::int64_t& operator[](std::size_t dim) const noexcept { return values_[dim]; }

  /// It is a contiguous range of its values.
  [[nodiscard]] constexpr std::int64_t* begin() noexcept { return values_.data(); }
  [[nodiscard]] constexpr std::int64_t* end() noexcept { return values_.data() + size_; }
  [[nodiscard]] constexpr const std::int64_t* begin() const noexcept { return values_.data(); }
  [[nodiscard]] constexpr const std::int64_t* end() const noexcept { return values_.data() + size_; }

  /// Adds a last dimension. Throws `errc::invalid_argument` past `max_dims`.
  constexpr void push_back(std::int64_t value) {
    if (size_ == max_dims) reject_extra(value);
    values_[size_++] = value;
  }

  friend constexpr bool operator==(const Shape&, const Shape&) = default;

 private:
  [[noreturn]] TUTTI_API void reject_extra(std::int64_t value) const;

  std::array<std::int64_t, max_dims> values_{};  // Zero past `size_`, which `==` relies on.
  std::size_t size_ = 0;
};

static_assert(std::is_trivially_copyable_v<Shape> && std::is_trivially_destructible_v<Shape>);

/// For each dimension, the distance between neighbours, in elements. It may be zero or negative.
using Strides = Shape;

/// "[2, 3]".
TUTTI_API std::string to_string(const Shape& shape);

TUTTI_PRINT_IN_DOCTEST(Shape)

}  // namespace tutti
