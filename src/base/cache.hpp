#pragma once

#include <cstddef>

namespace tutti {

inline constexpr std::size_t cache_line = 64;

/// Asks for a cache line in order to read it.
inline void prefetch_read(const void* line) noexcept { __builtin_prefetch(line); }

/// Asks for a cache line in order to write it.
inline void prefetch_write(const void* line) noexcept {
#ifdef __x86_64__
  asm("prefetchw %0" : : "m"(*static_cast<const char*>(line)));  // The builtin would need a -march that has it.
#else
  __builtin_prefetch(line, 1);
#endif
}

}  // namespace tutti
