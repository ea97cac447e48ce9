#pragma once

#include <tutti/store_backend.hpp>

#include <algorithm>
#include <span>

#include "base/descriptor.hpp"

namespace tutti::net {

/// Why `poll_within` returned.
enum class WaitEnd : std::uint8_t {
  event,      ///< A watched descriptor is ready.
  until,      ///< The caller's own time came before the deadline.
  timed_out,  ///< The deadline came.
  cancelled,  ///< The deadline's `cancel_fd` is readable, whatever else is ready.
};

/// Sleeps until one of `watched` has an event, `until` comes or `limit` runs out. The last entry of `watched` is a
/// spare, which is overwritten to watch for cancellation, so that the wait needs no memory.
inline WaitEnd poll_within(std::span<pollfd> watched, const Deadline& limit, Instant until = never) noexcept {
  watched.back() = {.fd = limit.cancel_fd, .events = POLLIN, .revents = 0};
  const bool has_event = poll_until(watched, std::min(until, limit.deadline));
  if (watched.back().revents != 0) return WaitEnd::cancelled;
  if (has_event) return WaitEnd::event;
  return until >= limit.deadline ? WaitEnd::timed_out : WaitEnd::until;
}

}  // namespace tutti::net
