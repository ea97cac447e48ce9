#pragma once

#include <chrono>
#include <ctime>

namespace tutti {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr Instant never = Instant::max();

/// `from + wait`, or `never` if that would overflow. `wait` is not negative.
constexpr Instant after(Instant from, Duration wait) noexcept { return wait >= never - from ? never : from + wait; }

inline constexpr Duration long_wait = std::chrono::seconds(10);

/// What to count a wait that starts now from. For a long one it may be up to 20 ms late, as it is from a clock that is
/// five times cheaper to read.
inline Instant start_of(Duration wait) noexcept {
  using namespace std::chrono_literals;
  if (wait < long_wait) return Clock::now();
  timespec coarse{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &coarse);
  return Instant(std::chrono::seconds(coarse.tv_sec) + Duration(coarse.tv_nsec) + 20ms);
}

/// `duration` in seconds, as messages give it.
constexpr double seconds_in(Duration duration) noexcept { return std::chrono::duration<double>(duration).count(); }

}  // namespace tutti
