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

/// UBSan, which is built with it, opens a pipe to check a pointer, and takes a refusal for a bad pointer.
inline constexpr bool needs_spare_descriptors = has_address_sanitizer;

}  // namespace tutti::test
