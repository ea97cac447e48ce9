#pragma once

#include <cstdint>

namespace tutti {

/// A kind of memory.
enum class DeviceType : std::uint8_t { cpu, cuda };

/// Where a tensor's elements are.
struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;  ///< Which GPU; 0 for the CPU.

  friend constexpr bool operator==(const Device&, const Device&) = default;
};

}  // namespace tutti
