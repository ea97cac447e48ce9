#pragma once

#include <cstdint>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's name.

namespace tutti {

/// A kind of memory. Tutti never allocates or reads that of an `xpu`, and only hands its tensors to a backend of yours.
enum class DeviceType : std::uint8_t { cpu, cuda, xpu };

/// Where a tensor's elements are.
struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;  ///< Which GPU; 0 for the CPU.

  friend constexpr bool operator==(const Device&, const Device&) = default;
};

/// The GPU of that CUDA ordinal.
constexpr Device gpu(int index) noexcept { return {.type = DeviceType::cuda, .index = index}; }

/// The same type as `cudaStream_t`. Null is its device's legacy default stream. On an `xpu` it is any pointer
/// that the backend understands.
using Stream = CUstream_st*;

}  // namespace tutti
