#pragma once

#include <tutti/tutti.hpp>

#include <algorithm>
#include <asio/steady_timer.hpp>
#include <memory>
#include <vector>

#include "base/clock.hpp"

namespace tutti::cli {

/// Keeps a 1 ms timer going on a single-threaded loop, for as long as it lives, and records how late it fires.
class TimerProbe {
 public:
  explicit TimerProbe(const asio::any_io_executor& executor) : state_(std::make_shared<State>(executor)) {
    arm(state_);
  }

  /// The 99th percentile of lateness so far. An overdue wait counts too, or a loop that never ran it would look
  /// perfect.
  [[nodiscard]] Duration p99_lateness() const {
    std::vector<Duration> samples = state_->lateness;
    samples.push_back(std::max(Duration::zero(), Clock::now() - state_->timer.expiry()));
    std::ranges::sort(samples);
    return samples[samples.size() * 99 / 100];
  }

 private:
  struct State {
    explicit State(const asio::any_io_executor& executor) : timer(executor) {}
    asio::steady_timer timer;
    std::vector<Duration> lateness;
  };

  static void arm(const std::shared_ptr<State>& state) {
    state->timer.expires_after(std::chrono::milliseconds(1));
    state->timer.async_wait([weak = std::weak_ptr(state)](std::error_code error) {
      const std::shared_ptr<State> alive = weak.lock();
      if (error || !alive) return;
      alive->lateness.push_back(Clock::now() - alive->timer.expiry());
      arm(alive);
    });
  }

  std::shared_ptr<State> state_;
};

}  // namespace tutti::cli
