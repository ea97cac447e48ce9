#pragma once

#include "base/clock.hpp"

/// A coroutine whose results are always ready never suspends by itself. Each thread's time slice makes it.
namespace tutti::runtime::time_slice {

/// The longest that Tutti keeps a loop from its other handlers, give or take one progress pass.
inline constexpr Duration length = std::chrono::microseconds(250);

/// True once per slice, and the next slice then begins.
inline bool is_over() noexcept {
  thread_local Instant end;
  const Instant now = Clock::now();
  if (now < end) return false;
  end = now + length;
  return true;
}

/// `is_over`, but it reads the clock at only some awaits, since that costs a tenth of a short call.
inline bool is_over_at_await() noexcept {
  [[gnu::tls_model("initial-exec")]] thread_local unsigned awaits = 0;
  return ++awaits % 8 == 0 && is_over();
}

}  // namespace tutti::runtime::time_slice
