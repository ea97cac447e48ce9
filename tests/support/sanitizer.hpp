#pragma once

namespace tutti::test {

/// The AddressSanitizer of g++ 12 does not take its allocator's locks across a fork. So a child hangs when it next
/// allocates, if another thread was allocating at the time.
#ifdef __SANITIZE_ADDRESS__
inline constexpr bool may_hang_after_fork = true;
#else
inline constexpr bool may_hang_after_fork = false;
#endif

}  // namespace tutti::test
