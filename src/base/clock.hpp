#pragma once

#include <chrono>

namespace tutti {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = std::chrono::nanoseconds;

inline constexpr Instant never = Instant::max();

/// `from + wait`, or `never` if that would overflow. `wait` is not negative.
constexpr Instant after(Instant from, Duration wait) noexcept { return wait >= never - from ? never : from + wait; }

/// For messages, which give durations in seconds.
constexpr double seconds_in(Duration duration) noexcept { return std::chrono::duration<double>(duration).count(); }

}  // namespace tutti
