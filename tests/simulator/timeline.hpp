#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <stdexcept>
#include <tuple>
#include <vector>

#include "base/clock.hpp"
#include "base/hash.hpp"

namespace tutti::simulator {

/// The fake clock, and what is to happen by it. Time stands still while an event runs.
class Timeline {
 public:
  using Action = std::function<void()>;

  /// When a run starts. It is not the clock's zero, which the world takes for no reading.
  static constexpr Instant beginning{std::chrono::seconds(1)};

  /// After `most_events`, the run is taken to be endless.
  explicit Timeline(std::int64_t most_events) noexcept : events_left_(most_events) {}

  [[nodiscard]] Instant now() const noexcept { return now_; }

  /// Events of one instant run in the order in which they were added.
  void at(Instant due, Action action) {
    events_.push_back({.due = std::max(due, now_), .order = ++added_, .action = std::move(action)});
    std::ranges::push_heap(events_, is_later);
  }
  void in(Duration wait, Action action) { at(now_ + wait, std::move(action)); }

  /// Returns false if nothing is left to happen, or the run has failed. An event may call it too.
  bool run_next() noexcept {
    if (events_.empty() || failure_) return false;
    std::ranges::pop_heap(events_, is_later);
    const Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.due;
    digest_ = mix(digest_, now_.time_since_epoch().count());
    guard([&] { --events_left_ > 0 ? event.action() : throw std::runtime_error("the ranks never came to rest"); });
    return true;
  }

  /// Runs `action`. If that throws, the run has failed.
  void guard(const auto& action) noexcept {
    try {
      action();
    } catch (...) {
      if (!failure_) failure_ = std::current_exception();
    }
  }

  /// Runs every event, and returns a digest of when they happened. Throws the first failure.
  std::uint64_t run_all() {
    while (run_next()) {
    }
    if (failure_) std::rethrow_exception(failure_);
    return digest_;
  }

 private:
  struct Event {
    Instant due;
    std::uint64_t order;
    Action action;
  };

  static constexpr auto is_later = [](const Event& a, const Event& b) {
    return std::tie(a.due, a.order) > std::tie(b.due, b.order);
  };

  Instant now_ = beginning;
  std::uint64_t added_ = 0;
  std::vector<Event> events_;
  std::int64_t events_left_;
  std::uint64_t digest_ = 0;
  std::exception_ptr failure_;
};

}  // namespace tutti::simulator
