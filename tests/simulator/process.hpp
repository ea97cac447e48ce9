#pragma once

#include <tutti/group.hpp>

#include "simulator/event_loop.hpp"
#include "simulator/history.hpp"
#include "simulator/routine.hpp"
#include "world/world.hpp"

namespace tutti::simulator {

/// One rank: a production world with its drivers, and a program that waits on it. It runs only when a handler is
/// ready, or a sleep has ended. So a lost wake-up shows.
class Process final : private runtime::SimulatedTime {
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
  /// Whether the rank is alive, and its program has yet to return.
  [[nodiscard]] bool is_running() const noexcept { return program_.has_value(); }
  /// Whether anything still holds its world.
  [[nodiscard]] bool has_world() const noexcept { return !scheduler_.expired(); }
  /// Keeps the rank from running its program and its world.
  void stall(Duration length);
  /// How often the rank has slept in `wait()`.
  [[nodiscard]] std::int64_t blocking_sleeps() const noexcept { return blocking_sleeps_; }

  // For the program.

  /// Fills in `outcome` when `work` finishes, after which `on_success` may run.
  void watch(Work work, Outcome& outcome, std::function<void()> on_success = nullptr);
  /// Drops the handle that was given with `outcome`, and goes on watching.
  void drop_handle(const Outcome& outcome);
  /// Suspends until all that is watched has finished. It waits for each in one of the ways that a program can.
  Suspend settle() noexcept;
  /// Suspends while the world is driven.
  Suspend sleep(Duration length);
  /// Suspends while the world is not driven.
  Suspend compute(Duration length);

 private:
  struct Watched;

  /// A thread that is in `wait()`.
  struct Blocked {
    bool is_loop_thread;  ///< If so, no handler runs meanwhile.
    std::span<pollfd> descriptors{};
    Instant until = never;
    bool is_asleep = false;
  };

  [[nodiscard]] Instant now() const noexcept override { return timeline_.now(); }
  void sleep(std::span<pollfd> descriptors, Instant until) noexcept override;

  [[nodiscard]] bool is_stopped() const noexcept;
  [[nodiscard]] Instant resumed() const noexcept { return std::max(computes_until_, cluster_.thawed_at(rank_)); }
  [[nodiscard]] bool has_ready_handler() const;
  [[nodiscard]] bool is_sleep_over() const;
  void wake();
  void wake_if_ready();
  void wake_at(Instant due);
  void run_if_ready();
  bool advance_program();
  void wait_for(const std::shared_ptr<Watched>& watched);
  void block_on(const Watched& watched, bool is_loop_thread);
  void observe();
  void tear_down();

  Cluster& cluster_;
  Timeline& timeline_;
  int rank_;
  const std::shared_ptr<LoopStandIn> loop_;
  std::weak_ptr<runtime::Scheduler> scheduler_;
  runtime::World* world_ = nullptr;  // The scheduler's.
  std::optional<Routine> program_;
  std::coroutine_handle<> waiting_;
  std::vector<std::shared_ptr<Watched>> watched_;
  std::weak_ptr<Watched> awaited_;  // The program is suspended until that has finished.
  std::optional<Blocked> blocked_;
  bool is_woken_ = false;
  bool is_settling_ = false;
  Instant sleeps_until_;
  Instant computes_until_;
  Instant alarm_;
  std::int64_t blocking_sleeps_ = 0;
};

}  // namespace tutti::simulator
