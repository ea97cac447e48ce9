#pragma once

#include <tutti/store_backend.hpp>

#include <algorithm>
#include <array>

#include "base/descriptor.hpp"
#include "base/raise.hpp"

namespace tutti::stores {

/// Returns true when `fd` has one of `events`, and false at `until`. Throws when `patience` runs out first.
inline bool await_event(int fd, short events, const Deadline& patience, Instant until = never) {
  std::array<pollfd, 2> watched{
      {{.fd = fd, .events = events, .revents = 0}, {.fd = patience.cancel_fd, .events = POLLIN, .revents = 0}}};
  const bool has_event = poll_until(watched, std::min(until, patience.deadline));
  if (watched[1].revents != 0) raise(errc::aborted, "the wait for the store was cancelled");
  if (!has_event && until >= patience.deadline) raise(errc::timeout, "the store did not answer in time");
  return has_event;
}

/// The pauses between tries at something that gives no notice: short at first, and never long.
class Backoff {
 public:
  Duration next() noexcept { return std::exchange(pause_, std::min(pause_ * 3 / 2, longest)); }
  void sleep(const Deadline& patience) { await_event(-1, 0, patience, Clock::now() + next()); }

 private:
  static constexpr Duration longest = std::chrono::milliseconds(50);
  Duration pause_ = std::chrono::microseconds(200);
};

}  // namespace tutti::stores
