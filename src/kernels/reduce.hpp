#pragma once

#include <tutti/dtype.hpp>
#include <tutti/reduction.hpp>

#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::kernels {

/// Whether `op` has a meaning for `dtype`.
bool is_defined(ReduceOp op, DType dtype) noexcept;

/// The type in which sums of `dtype` are held until their one rounding: f32 for f16 and bf16, else `dtype`.
DType accumulator_of(DType dtype) noexcept;

/// The instruction set that the kernels use on this processor, as in "AVX2".
const char* target_name() noexcept;

/// One element-wise reduction of several arrays.
struct Reduce {
  ReduceOp op = ReduceOp::sum;  ///< A built-in other than `premul_sum`, defined for `sink_dtype`.
  DType source_dtype{};
  DType sink_dtype{};  ///< `source_dtype`, or one of the two is the other's accumulator.
  int divisor = 1;     ///< What `avg` divides by: at least 1.
};

/// Combines `count` elements of one or more `sources` and writes the result to each of one or more `sinks`.
///
/// The order is a fixed tree: neighbours are paired, (0 1) (2 3) ..., an odd one out moves up as it is, and the
/// results are paired again. No bit of the result depends on count, alignment, instruction set or the
/// thread's floating-point mode.
/// To that end every NaN in it is the positive quiet one without a payload, and `min` and `max` put -0 below +0.
/// A sink may be one of the sources if the dtypes are equal; no other overlap is allowed.
void reduce(const Reduce& how, std::span<const std::byte* const> sources, std::span<std::byte* const> sinks,
            std::int64_t count) noexcept;

/// As `reduce`, along the same tree, with a `Reduction::custom`, whose exceptions propagate. It runs in the thread's
/// own floating-point mode. `count` is a multiple of its width.
void reduce_custom(const Reduction& reduction, std::span<const std::byte* const> sources,
                   std::span<std::byte* const> sinks, std::int64_t count);

/// Writes `source[i] * factor`, in `accumulator_of(dtype)`, to `sink`. For dtypes that have `premul_sum`.
/// `factor` is first rounded to that precision. `sink` may be `source` if the dtypes are equal.
void premultiply(DType dtype, double factor, const std::byte* source, std::byte* sink, std::int64_t count) noexcept;

/// `value` rounded to nearest even, whatever the thread's floating-point mode.
float nearest_float(double value) noexcept;

}  // namespace tutti::kernels
