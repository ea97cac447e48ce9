#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <tuple>
#include <vector>

#include "engine/time_source.hpp"

namespace tutti::simulator {

/// The fake clock, and what is to happen by it. Time stands still while an event runs.
class Timeline final : public engine::SimulatedTime {
 public:
  using Action = std::function<void()>;

  /// Not the clock's zero, which the engine takes for no reading.
  static constexpr Instant beginning{std::chrono::seconds(1)};

  [[nodiscard]] Instant now() const noexcept override { return now_; }
  void sleep(std::span<pollfd> /*watched*/, Instant /*until*/) noexcept override { std::abort(); }  // No rank blocks.

  /// Events of one instant run in the order in which they were added.
  void at(Instant due, Action action) {
    events_.push_back({.due = std::max(due, now_), .order = ++added_, .action = std::move(action)});
    std::ranges::push_heap(events_, is_later);
  }
  void in(Duration wait, Action action) { at(now_ + wait, std::move(action)); }

  /// Returns false if nothing is left to happen.
  bool run_next() {
    if (events_.empty()) return false;
    std::ranges::pop_heap(events_, is_later);
    const Event event = std::move(events_.back());
    events_.pop_back();
    now_ = event.due;
    event.action();
    return true;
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
};

}  // namespace tutti::simulator
