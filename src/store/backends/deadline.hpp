#pragma once

#include <tutti/store_backend.hpp>

#include <algorithm>
#include <array>

#include "base/raise.hpp"
#include "net/wait.hpp"

namespace tutti::stores {

/// Returns true when `fd` has one of `events`, and false at `until`. Throws when `limit` runs out first.
inline bool await_event(int fd, short events, const Deadline& limit, Instant until = never) {
  std::array<pollfd, 2> watched{{{.fd = fd, .events = events, .revents = 0}, {}}};
  const net::WaitEnd end = net::poll_within(watched, limit, until);
  if (end == net::WaitEnd::cancelled) raise(errc::aborted, "the wait for the store was cancelled");
  if (end == net::WaitEnd::timed_out) raise(errc::timeout, "the store did not answer in time");
  return end == net::WaitEnd::event;
}

/// The pauses between tries at something that gives no notice: short at first, and never long.
class Backoff {
 public:
  Duration next() noexcept { return std::exchange(pause_, std::min(pause_ * 3 / 2, longest)); }
  void sleep(const Deadline& limit) { await_event(-1, 0, limit, Clock::now() + next()); }

 private:
  static constexpr Duration longest = std::chrono::milliseconds(50);
  Duration pause_ = std::chrono::microseconds(200);
};

}  // namespace tutti::stores
