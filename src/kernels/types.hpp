#pragma once

// What the kernels take and compute.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::kernels {

/// Combines two arrays of `source_bytes` each. It writes to `sink` and, unless that is null, to `second_sink`. Either
/// sink may be either source if their types are equal. Counting in bytes lets dtypes share kernels.
using Kernel = void (*)(const std::byte* left, const std::byte* right, std::byte* sink, std::byte* second_sink,
                        std::size_t source_bytes, double operand) noexcept;

/// Where a copy's lines are, or should go.
enum class Locality : std::uint8_t {
  local,         ///< Source and sink are probably in this core's caches.
  remote,        ///< Source or sink may be in another core's caches, or in memory.
  non_temporal,  ///< The sink goes straight to memory, so no core has to give up its copy first. Later stores follow
                 ///< it.
};

/// Copies at least `least_copy_bytes` between arrays that do not overlap.
using CopyKernel = void (*)(const std::byte* source, std::byte* sink, std::size_t bytes) noexcept;
using CopyKernels = std::array<CopyKernel, 3>;  ///< By `Locality`.
inline constexpr std::size_t least_copy_bytes = 2048;

struct Copy {
  const std::byte* source;
  std::byte* sink;
  std::size_t bytes;  ///< At least `least_copy_bytes`.
};

/// Makes several copies together, a few lines of each at a time, and overwrites `copies`. No sink may overlap any other
/// array.
using InterleavedCopyKernel = void (*)(std::span<Copy> copies) noexcept;

/// What a kernel computes.
enum class Step : std::uint8_t {
  sum,
  product,
  min,
  max,
  band,
  bor,
  bxor,
  average,     ///< `(left + right) / operand`
  quotient,    ///< `left / operand`
  scaled_sum,  ///< `(left + right) * operand`, for floating point
  scale,       ///< `left * operand`, for floating point
};

}  // namespace tutti::kernels
