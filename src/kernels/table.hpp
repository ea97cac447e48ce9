#pragma once

#include <tutti/dtype.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

namespace tutti::kernels {

/// Combines two arrays of `source_bytes` each. It writes to `sink` and, unless that is null, to `second_sink`. Either
/// sink may be either source if their types are equal. Counting in bytes lets dtypes share kernels.
using Kernel = void (*)(const std::byte* left, const std::byte* right, std::byte* sink, std::byte* second_sink,
                        std::size_t source_bytes, double operand) noexcept;

/// Where a copy's lines are, or should go.
enum class Lines : std::uint8_t {
  near,         ///< Source and sink are probably in this core's caches.
  far,          ///< Source or sink may be in another core's caches, or in memory.
  past_caches,  ///< The sink goes straight to memory, so no core has to give up its copy first. Later stores follow it.
};

/// Copies at least `least_copy_bytes` between arrays that do not overlap.
using CopyKernel = void (*)(const std::byte* source, std::byte* sink, std::size_t bytes) noexcept;
using CopyKernels = std::array<CopyKernel, 3>;  ///< By `Lines`.
inline constexpr std::size_t least_copy_bytes = 2048;

struct Copy {
  const std::byte* source;
  std::byte* sink;
  std::size_t bytes;  ///< At least `least_copy_bytes`.
};

/// Makes several copies together, a few lines of each at a time, and overwrites `copies`. No sink may overlap any other
/// array.
using WeaveKernel = void (*)(std::span<Copy> copies) noexcept;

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

/// Every kernel of one instruction set.
class KernelTable {
 public:
  constexpr KernelTable(std::int64_t target, CopyKernels copies, WeaveKernel weave) noexcept
      : target_(target), copies_(copies), weave_(weave) {}

  /// Highway's number for the instruction set.
  [[nodiscard]] constexpr std::int64_t target() const noexcept { return target_; }

  /// The kernel for `step`, or null. The two dtypes are equal, or one is the other's accumulator.
  [[nodiscard]] constexpr Kernel find(Step step, DType source, DType sink) const noexcept {
    return kernels_[row_of(source, sink)][static_cast<std::size_t>(step)];
  }

  constexpr void add(Step step, DType source, DType sink, Kernel kernel) noexcept {
    kernels_[row_of(source, sink)][static_cast<std::size_t>(step)] = kernel;
  }

  [[nodiscard]] constexpr CopyKernel find(Lines lines) const noexcept {
    return copies_[static_cast<std::size_t>(lines)];
  }

  [[nodiscard]] constexpr WeaveKernel find_weave() const noexcept { return weave_; }

 private:
  static constexpr std::size_t dtype_count = static_cast<std::size_t>(DType::complex128) + 1;
  static constexpr std::size_t step_count = static_cast<std::size_t>(Step::scale) + 1;

  /// A row for each dtype by itself, then two for each half type: from f32, and to it.
  static constexpr std::size_t row_of(DType source, DType sink) noexcept {
    if (source == sink) return static_cast<std::size_t>(source);
    return dtype_count + (source == DType::f32 ? 0 : 2) + (source == DType::f16 || sink == DType::f16 ? 0 : 1);
  }

  std::int64_t target_;
  CopyKernels copies_;
  WeaveKernel weave_;
  std::array<std::array<Kernel, step_count>, dtype_count + 4> kernels_{};
};

/// Asks Highway for the best instruction set of this processor, and makes its table the one in use.
const KernelTable& choose_kernel_table() noexcept;

/// Caches the choice: Highway's own dispatch calls into its shared library every time, which costs more than a small
/// reduction.
inline constinit std::atomic<const KernelTable*> chosen_kernel_table = nullptr;

/// The table in use.
inline const KernelTable& kernel_table() noexcept {
  const KernelTable* table = chosen_kernel_table.load(std::memory_order_relaxed);  // The tables are constants.
  return table != nullptr ? *table : choose_kernel_table();
}

}  // namespace tutti::kernels
