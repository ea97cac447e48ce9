#pragma once

namespace tutti::test {

#ifdef __SANITIZE_ADDRESS__
inline constexpr bool has_address_sanitizer = true;
#else
inline constexpr bool has_address_sanitizer = false;
#endif

/// The AddressSanitizer of g++ 12 does not take its allocator's locks across a fork. So a child hangs when it next
/// allocates, if another thread was allocating at the time.
inline constexpr bool may_hang_after_fork = has_address_sanitizer;

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
/// A sanitizer ends the process when it cannot map memory, or open a pipe, for itself.
inline constexpr bool needs_spare_resources = true;
#else
inline constexpr bool needs_spare_resources = false;
#endif

}  // namespace tutti::test
