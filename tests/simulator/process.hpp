#pragma once

#include "simulator/history.hpp"
#include "simulator/routine.hpp"

namespace tutti::simulator {

/// One rank: a production engine, and a program that waits on it. Like a real event loop, it takes a turn only when it
/// has been woken or a deadline is due, and drives the engine only while that has work. So a lost wake-up shows.
class Process {
 public:
  struct Suspend : std::suspend_always {
    void await_suspend(std::coroutine_handle<> program) const noexcept { *waiting = program; }
    std::coroutine_handle<>* waiting;
  };

  Process(Cluster& cluster, int rank);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { tear_down(); }

  Group open_world();
  void run(Routine program);
  /// Whether it is alive, and its program has yet to return.
  [[nodiscard]] bool is_running() const noexcept { return program_.has_value(); }
  /// Whether anything still holds its engine.
  [[nodiscard]] bool has_engine() const noexcept { return !engine_.expired(); }
  /// Keeps it from its program and its engine.
  void stall(Duration length);

  // For the program.

  /// Fills in `outcome` when `work` finishes, after which `on_success` may run.
  void watch(Work work, Outcome& outcome, std::function<void()> on_success = nullptr);
  /// Until all that is watched has finished.
  Suspend settle() noexcept;
  /// The engine is driven meanwhile.
  Suspend sleep(Duration length);
  /// It is not.
  Suspend compute(Duration length);

 private:
  class Driver;
  struct Watched {
    Work work;
    Outcome* outcome;
    std::function<void()> on_success;
  };

  void wake();
  void wake_at(Instant due);
  void take_turn();
  bool drive();
  void observe();
  void tear_down();

  Cluster& cluster_;
  Timeline& timeline_;
  int rank_;
  std::weak_ptr<engine::Engine> engine_;
  std::optional<Routine> program_;
  std::coroutine_handle<> waiting_;
  std::list<Watched> watched_;
  bool is_busy_ = false;
  bool is_woken_ = false;
  bool is_settling_ = false;
  Instant sleeps_until_;
  Instant computes_until_;
  Instant alarm_;
};

}  // namespace tutti::simulator
