#pragma once

#include <bit>
#include <cstdint>

namespace tutti {
namespace detail {

/// `value / 2^shift`, rounded to nearest even. `shift` is 1 to 31, and `value` is below 2^31.
constexpr std::uint32_t shift_right_rounded(std::uint32_t value, std::uint32_t shift) noexcept {
  return (value + (1U << (shift - 1)) - 1 + ((value >> shift) & 1U)) >> shift;
}

}  // namespace detail

/// An IEEE 754 binary16 number. It only stores: arithmetic happens in `float`.
struct Float16 {
  Float16() = default;

  /// Rounds to nearest even. Too large a value becomes infinite, and NaN stays NaN.
  explicit constexpr Float16(float value) noexcept : bits(encode(std::bit_cast<std::uint32_t>(value))) {}

  /// The number with this encoding.
  static constexpr Float16 from_bits(std::uint16_t encoding) noexcept { return std::bit_cast<Float16>(encoding); }

  /// Exact.
  constexpr operator float() const noexcept {
    const std::uint32_t sign = (bits & 0x8000U) << 16;
    const std::uint32_t magnitude = bits & 0x7FFFU;
    if (magnitude >= 0x7C00U) return std::bit_cast<float>(sign | 0x7F800000U | (magnitude << 13));
    if (magnitude >= 0x0400U) return std::bit_cast<float>(sign | ((magnitude << 13) + bias_difference));
    return std::bit_cast<float>(sign | std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F));
  }

  std::uint16_t bits;  ///< The encoding.

 private:
  static constexpr std::uint32_t bias_difference = (127U - 15U) << 23;

  static constexpr std::uint16_t encode(std::uint32_t wide) noexcept {
    return static_cast<std::uint16_t>(((wide >> 16) & 0x8000U) | encode_magnitude(wide & 0x7FFFFFFFU));
  }

  static constexpr std::uint32_t encode_magnitude(std::uint32_t wide) noexcept {
    const std::uint32_t exponent = wide >> 23;
    if (wide > 0x7F800000U) return 0x7E00U | ((wide >> 13) & 0x3FFU);
    if (exponent >= 127 + 16) return 0x7C00U;
    if (exponent >= 127 - 14) return detail::shift_right_rounded(wide - bias_difference, 13);
    if (exponent < 127 - 25) return 0;
    return detail::shift_right_rounded((wide & 0x7FFFFFU) | 0x800000U, 126 - exponent);  // Subnormal.
  }
};

/// The upper half of a `float`: the same range, with 8 bits of precision. It only stores, like `Float16`.
struct BFloat16 {
  BFloat16() = default;

  /// Rounds to nearest even. Too large a value becomes infinite, and NaN stays NaN.
  explicit constexpr BFloat16(float value) noexcept : bits(encode(std::bit_cast<std::uint32_t>(value))) {}

  /// The number with this encoding.
  static constexpr BFloat16 from_bits(std::uint16_t encoding) noexcept { return std::bit_cast<BFloat16>(encoding); }

  /// Exact.
  constexpr operator float() const noexcept { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;  ///< The encoding.

 private:
  static constexpr std::uint16_t encode(std::uint32_t wide) noexcept {
    const std::uint32_t magnitude = wide & 0x7FFFFFFFU;
    if (magnitude > 0x7F800000U) return static_cast<std::uint16_t>((wide >> 16) | 0x40U);
    return static_cast<std::uint16_t>(((wide >> 16) & 0x8000U) | detail::shift_right_rounded(magnitude, 16));
  }
};

}  // namespace tutti
