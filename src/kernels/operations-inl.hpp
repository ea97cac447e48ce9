// The arithmetic of each Step, on vectors of any length: `apply(d, left, right, operand)`.

// Highway compiles this once per instruction set, which `#pragma once` would prevent.
#if defined(TUTTI_KERNELS_OPERATIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef TUTTI_KERNELS_OPERATIONS_INL
#undef TUTTI_KERNELS_OPERATIONS_INL
#else
#define TUTTI_KERNELS_OPERATIONS_INL
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <type_traits>

#include "kernels/types.hpp"

HWY_BEFORE_NAMESPACE();
namespace tutti::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// The lesser or the greater, where -0 is below +0 and NaN wins.
///
/// On equal operands x86 returns the second, so both orders are merged: their bits differ only in a zero's sign.
template <Step step, class D>
HWY_INLINE hn::Vec<D> float_extreme(D d, hn::Vec<D> a, hn::Vec<D> b) {
  const auto ordered = hn::And(hn::Eq(a, a), hn::Eq(b, b));
  if constexpr (step == Step::min) {
    return hn::IfThenElse(ordered, hn::Or(hn::Min(a, b), hn::Min(b, a)), hn::NaN(d));
  } else {
    return hn::IfThenElse(ordered, hn::And(hn::Max(a, b), hn::Max(b, a)), hn::NaN(d));
  }
}

/// The result of `step`. `operand` is in every lane.
template <Step step, class D, class V = hn::Vec<D>>
HWY_INLINE V apply([[maybe_unused]] D d, V left, [[maybe_unused]] V right, [[maybe_unused]] V operand) {
  if constexpr (step == Step::sum) {
    return hn::Add(left, right);
  } else if constexpr (step == Step::average) {
    return hn::Div(hn::Add(left, right), operand);
  } else if constexpr (step == Step::scaled_sum) {
    return hn::Mul(hn::Add(left, right), operand);
  } else if constexpr (step == Step::product) {
    return hn::Mul(left, right);
  } else if constexpr (step == Step::band) {
    return hn::And(left, right);
  } else if constexpr (step == Step::bor) {
    return hn::Or(left, right);
  } else if constexpr (step == Step::bxor) {
    return hn::Xor(left, right);
  } else if constexpr (step == Step::quotient) {
    return hn::Div(left, operand);
  } else if constexpr (step == Step::scale) {
    return hn::Mul(left, operand);
  } else if constexpr (std::is_floating_point_v<hn::TFromD<D>>) {
    return float_extreme<step>(d, left, right);
  } else if constexpr (step == Step::min) {
    return hn::Min(left, right);
  } else {
    return hn::Max(left, right);
  }
}

}  // namespace tutti::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
