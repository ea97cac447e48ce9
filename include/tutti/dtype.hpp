#pragma once

#include <tutti/detail/doctest.hpp>
#include <tutti/export.hpp>
#include <tutti/half.hpp>

#include <complex>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string_view>
#include <type_traits>

namespace tutti {

/// The type of a tensor's elements.
enum class DType : std::uint8_t {
  boolean,
  i8,
  u8,
  i16,
  u16,
  i32,
  u32,
  i64,
  u64,
  f16,
  bf16,
  f32,
  f64,
  complex64,
  complex128,
  f8_e4m3,  ///< These two are storage only: calls move them, and no built-in reduction takes them.
  f8_e5m2,
};

/// The bits of an 8-bit float of the OCP formats, which are CUDA's `__nv_fp8_e4m3` and `__nv_fp8_e5m2`.
enum class Float8E4M3 : std::uint8_t {};
enum class Float8E5M2 : std::uint8_t {};

/// The enumerator's name, except that `boolean` is "bool".
TUTTI_API std::string_view name_of(DType dtype) noexcept;

TUTTI_PRINT_IN_DOCTEST(DType)
TUTTI_PRINT_IN_DOCTEST_AS(Float16, float)
TUTTI_PRINT_IN_DOCTEST_AS(BFloat16, float)

/// The inverse of `name_of`.
TUTTI_API std::optional<DType> parse_dtype(std::string_view name) noexcept;

namespace detail {

[[noreturn]] TUTTI_API void reject_dtype(DType dtype);

template <class T>
consteval std::optional<DType> find_dtype() {
  if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    const auto by_sign = [](DType with, DType without) { return std::is_signed_v<T> ? with : without; };
    if (sizeof(T) == 1) return by_sign(DType::i8, DType::u8);
    if (sizeof(T) == 2) return by_sign(DType::i16, DType::u16);
    if (sizeof(T) == 4) return by_sign(DType::i32, DType::u32);
    if (sizeof(T) == 8) return by_sign(DType::i64, DType::u64);
  }
  if (std::is_same_v<T, bool>) return DType::boolean;
  if (std::is_same_v<T, std::byte>) return DType::u8;
  if (std::is_same_v<T, Float16>) return DType::f16;
  if (std::is_same_v<T, BFloat16>) return DType::bf16;
  if (std::is_same_v<T, float>) return DType::f32;
  if (std::is_same_v<T, double>) return DType::f64;
  if (std::is_same_v<T, std::complex<float>>) return DType::complex64;
  if (std::is_same_v<T, std::complex<double>>) return DType::complex128;
  if (std::is_same_v<T, Float8E4M3>) return DType::f8_e4m3;
  if (std::is_same_v<T, Float8E5M2>) return DType::f8_e5m2;
  return std::nullopt;
}

}  // namespace detail

/// A C++ type that has a `DType`. Integers and characters go by size and sign, and `std::byte` is `u8`.
template <class T>
concept Element = (detail::find_dtype<std::remove_cv_t<T>>().has_value());

/// The `DType` of `T`.
template <Element T>
inline constexpr DType dtype_of = detail::find_dtype<std::remove_cv_t<T>>().value_or(DType{});

/// A range that can stand for a one-dimensional tensor: a vector, array, span or string.
template <class R>
concept ElementRange =
    std::ranges::contiguous_range<R> && std::ranges::sized_range<R> && Element<std::ranges::range_value_t<R>>;

/// The bytes in one element; 0 for a value that is no enumerator.
constexpr std::size_t size_of(DType dtype) noexcept {
  switch (dtype) {
    case DType::boolean:
    case DType::i8:
    case DType::u8:
    case DType::f8_e4m3:
    case DType::f8_e5m2: return 1;
    case DType::i16:
    case DType::u16:
    case DType::f16:
    case DType::bf16: return 2;
    case DType::i32:
    case DType::u32:
    case DType::f32: return 4;
    case DType::i64:
    case DType::u64:
    case DType::f64:
    case DType::complex64: return 8;
    case DType::complex128: return 16;
  }
  return 0;
}

/// Returns `visitor(std::type_identity<T>{})`, where `T` is the C++ type of `dtype`.
template <class Visitor>
constexpr decltype(auto) visit_dtype(DType dtype, Visitor visitor) {
  switch (dtype) {
    case DType::boolean: return visitor(std::type_identity<bool>{});
    case DType::i8: return visitor(std::type_identity<std::int8_t>{});
    case DType::u8: return visitor(std::type_identity<std::uint8_t>{});
    case DType::i16: return visitor(std::type_identity<std::int16_t>{});
    case DType::u16: return visitor(std::type_identity<std::uint16_t>{});
    case DType::i32: return visitor(std::type_identity<std::int32_t>{});
    case DType::u32: return visitor(std::type_identity<std::uint32_t>{});
    case DType::i64: return visitor(std::type_identity<std::int64_t>{});
    case DType::u64: return visitor(std::type_identity<std::uint64_t>{});
    case DType::f16: return visitor(std::type_identity<Float16>{});
    case DType::bf16: return visitor(std::type_identity<BFloat16>{});
    case DType::f32: return visitor(std::type_identity<float>{});
    case DType::f64: return visitor(std::type_identity<double>{});
    case DType::complex64: return visitor(std::type_identity<std::complex<float>>{});
    case DType::complex128: return visitor(std::type_identity<std::complex<double>>{});
    case DType::f8_e4m3: return visitor(std::type_identity<Float8E4M3>{});
    case DType::f8_e5m2: return visitor(std::type_identity<Float8E5M2>{});
  }
  detail::reject_dtype(dtype);
}

}  // namespace tutti
