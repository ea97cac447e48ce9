#pragma once

#include <tutti/dtype.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

#include "kernels/types.hpp"

namespace tutti::kernels {

/// Every kernel of one instruction set.
class KernelTable {
 public:
  constexpr KernelTable(std::int64_t target, CopyKernels copies, InterleavedCopyKernel interleaved) noexcept
      : target_(target), copies_(copies), interleaved_(interleaved) {}

  /// Highway's number for the instruction set.
  [[nodiscard]] constexpr std::int64_t target() const noexcept { return target_; }

  /// The kernel for `step`, or null. The two dtypes are equal, or one is the other's accumulator.
  [[nodiscard]] constexpr Kernel find(Step step, DType source, DType sink) const noexcept {
    return kernels_[row_of(source, sink)][static_cast<std::size_t>(step)];
  }

  constexpr void add(Step step, DType source, DType sink, Kernel kernel) noexcept {
    kernels_[row_of(source, sink)][static_cast<std::size_t>(step)] = kernel;
  }

  [[nodiscard]] constexpr CopyKernel find(Locality locality) const noexcept {
    return copies_[static_cast<std::size_t>(locality)];
  }

  [[nodiscard]] constexpr InterleavedCopyKernel find_interleaved() const noexcept { return interleaved_; }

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
  InterleavedCopyKernel interleaved_;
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
