#pragma once

#include <cstddef>

namespace tutti::transport {

/// The cache size that is assumed of a core about which the kernel says nothing.
inline constexpr std::size_t usual_core_cache_bytes = 512 << 10;

/// The share of its second-level cache that the core of `cpu` has to itself. Threads of one core count as one.
/// It is at least 256 KiB, since a virtual machine may claim that all its cores share one cache.
std::size_t core_cache_bytes(int cpu);

}  // namespace tutti::transport
