// How elements in memory become vector lanes, and back.
//
// A format has the type that is `Stored`, the `Lane` that arithmetic uses, `decode(d, stored)` and `encode(d, lanes)`.

// Highway compiles this once per instruction set, which `#pragma once` would prevent.
#if defined(TUTTI_KERNELS_FORMATS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_KERNELS_FORMATS_INL
#undef TUTTI_KERNELS_FORMATS_INL
#else
#define TUTTI_KERNELS_FORMATS_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <limits>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Replaces each NaN with the positive quiet one. Which NaN an instruction returns depends on the processor and on the
/// compiler's order of operands.
template <class D>
HWY_INLINE hn::Vec<D> canonical_nan(D d, hn::Vec<D> lanes) {
  return hn::IfThenElse(hn::Eq(lanes, lanes), lanes, hn::Set(d, std::numeric_limits<hn::TFromD<D>>::quiet_NaN()));
}

/// Rounds to the nearest even multiple of `2^shift`, but leaves garbage in the bits below that.
template <int shift, class D>
HWY_INLINE hn::Vec<D> round_at(D d, hn::Vec<D> value) {
  const auto odd = hn::And(hn::ShiftRight<shift>(value), hn::Set(d, 1));
  return hn::Add(hn::Add(value, hn::Set(d, (1 << (shift - 1)) - 1)), odd);
}

/// `value / 2^shift`, rounded to nearest even.
template <int shift, class D>
HWY_INLINE hn::Vec<D> shift_right_rounded(D d, hn::Vec<D> value) {
  return hn::ShiftRight<shift>(round_at<shift>(d, value));
}

template <class T>
struct Plain {
  using Stored = T;
  using Lane = T;

  template <class D>
  static HWY_INLINE hn::Vec<D> decode(D /*d*/, hn::Vec<D> stored) {
    return stored;
  }

  template <class D>
  static HWY_INLINE hn::Vec<D> encode([[maybe_unused]] D d, hn::Vec<D> lanes) {
    if constexpr (std::is_floating_point_v<T>) {
      return canonical_nan(d, lanes);
    } else {
      return lanes;
    }
  }
};

/// The format of bool, in which any byte but 0 is true.
struct Boolean : Plain<std::uint8_t> {
  template <class D>
  static HWY_INLINE hn::Vec<D> decode(D d, hn::Vec<D> stored) {
    return hn::Min(stored, hn::Set(d, 1));
  }
};

/// Bytes in 16-bit lanes, which are the narrowest that Highway multiplies.
struct WideByte {
  using Stored = std::uint8_t;
  using Lane = std::uint16_t;

  template <class D>
  static HWY_INLINE hn::Vec<D> decode(D d, hn::Vec<hn::Rebind<Stored, D>> stored) {
    return hn::PromoteTo(d, stored);
  }

  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> lanes) {
    const auto low = hn::BitCast(hn::RebindToSigned<D>(), hn::And(lanes, hn::Set(d, 0xFF)));
    return hn::DemoteTo(hn::Rebind<Stored, D>(), low);
  }
};

/// The format of bf16. It rounds by itself, since Highway's own narrowing truncates.
struct Bf16 {
  using Stored = std::uint16_t;
  using Lane = float;

  template <class D>
  static HWY_INLINE hn::Vec<D> decode(D d, hn::Vec<hn::Rebind<Stored, D>> stored) {
    return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<D>(), stored)));
  }

  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> lanes) {
    // A signed shift leaves values that the cheap, saturating narrowing keeps as they are.
    const hn::RebindToSigned<D> di;
    const auto rounded = shift_right_rounded<16>(di, hn::BitCast(di, canonical_nan(d, lanes)));
    return hn::BitCast(hn::Rebind<Stored, D>(), hn::DemoteTo(hn::Rebind<std::int16_t, D>(), rounded));
  }
};

#if (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3) && !defined(HWY_DISABLE_F16C)

/// f16, through the F16C instructions.
struct F16 {
  using Stored = std::uint16_t;
  using Lane = float;

  template <class D>
  static HWY_INLINE hn::Vec<D> decode(D d, hn::Vec<hn::Rebind<Stored, D>> stored) {
    return hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), stored));
  }

  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> lanes) {
    return hn::BitCast(hn::Rebind<Stored, D>(), hn::DemoteTo(hn::Rebind<hwy::float16_t, D>(), canonical_nan(d, lanes)));
  }
};

#else

/// f16 without F16C, where Highway's own conversions truncate and know neither infinity nor NaN.
struct F16 {
  using Stored = std::uint16_t;
  using Lane = float;

  static constexpr std::int32_t bias_difference = (127 - 15) << 23;
  static constexpr std::int32_t infinity = 0x7C00;
  static constexpr std::int32_t wide_infinity = 0x7F800000;

  template <class D>
  static HWY_INLINE hn::Vec<D> decode(D d, hn::Vec<hn::Rebind<Stored, D>> stored) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::PromoteTo(di, stored);
    const auto magnitude = hn::And(bits, hn::Set(di, 0x7FFF));
    const auto shifted = hn::ShiftLeft<13>(magnitude);
    const auto subnormal = hn::BitCast(di, hn::Mul(hn::ConvertTo(d, magnitude), hn::Set(d, 0x1p-24F)));
    const auto normal = hn::Add(shifted, hn::Set(di, bias_difference));
    const auto special = hn::Or(shifted, hn::Set(di, wide_infinity));
    const auto finite = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, 0x0400)), subnormal, normal);
    const auto wide = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, infinity)), finite, special);
    return hn::BitCast(d, hn::Or(wide, hn::ShiftLeft<16>(hn::Xor(bits, magnitude))));
  }

  template <class D>
  static HWY_INLINE auto encode(D d, hn::Vec<D> lanes) {
    const hn::RebindToSigned<D> di;
    const auto bits = hn::BitCast(di, lanes);
    const auto magnitude = hn::And(bits, hn::Set(di, 0x7FFFFFFF));
    // From 0.5 up, floats are 2^-24 apart, as f16's subnormals are, so this addition rounds them.
    const auto half = hn::Set(d, 0.5F);
    const auto subnormal = hn::Sub(hn::BitCast(di, hn::Add(hn::BitCast(d, magnitude), half)), hn::BitCast(di, half));
    const auto rounded = shift_right_rounded<13>(di, hn::Sub(magnitude, hn::Set(di, bias_difference)));
    const auto normal = hn::Min(rounded, hn::Set(di, infinity));
    const auto narrow = hn::IfThenElse(hn::Lt(magnitude, hn::Set(di, (127 - 14) << 23)), subnormal, normal);
    const auto number = hn::Or(narrow, hn::And(hn::ShiftRight<16>(bits), hn::Set(di, 0x8000)));
    const auto result = hn::IfThenElse(hn::Gt(magnitude, hn::Set(di, wide_infinity)), hn::Set(di, 0x7E00), number);
    return hn::DemoteTo(hn::Rebind<Stored, D>(), result);
  }
};

#endif

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
