#include "world/linger.hpp"

namespace tutti::runtime {
namespace {

/// How often a closing group looks whether the system has sent its last bytes, and for how long.
constexpr Duration linger_interval = std::chrono::milliseconds(1);
constexpr Duration longest_linger = std::chrono::seconds(10);

}  // namespace

bool Linger::must_wait(const transport::Network& network) {
  Scheduler& scheduler = group_.scheduler;
  const bool is_last = !group_.failure() && scheduler.open_groups() == 1;
  const Instant now = is_last ? scheduler.time().now() : never;
  bool is_delivering = false;
  if (now < latest_) {
    for (int peer = 0; peer < network.size(); ++peer) is_delivering |= network.is_delivering(peer);
  }
  if (!is_delivering) {
    waiting_.reset();
    return false;
  }
  if (!waiting_) {
    limit_to(now + std::min(group_.timeout, longest_linger));
    waiting_.emplace(scheduler);
    group_.keep_time();
  }
  scheduler.watch_deadline(now + linger_interval);
  return true;
}

}  // namespace tutti::runtime
