#pragma once

#include <semaphore>
#include <thread>

#include "simulator/event_loop.hpp"
#include "simulator/world.hpp"
#include "world/world.hpp"

namespace tutti::simulator {

/// One rank whose program blocks, as the thread of a `grow` does, while its loop runs beside it. The program has a
/// thread, which runs only while the simulator's own waits for it, so a seed still decides everything.
class BlockingProcess final : private runtime::SimulatedTime {
 public:
  BlockingProcess(Cluster& cluster, int rank, std::function<void(const Group&)> program);
  BlockingProcess(const BlockingProcess&) = delete;
  BlockingProcess& operator=(const BlockingProcess&) = delete;
  /// Kills the rank, if its program has yet to return.
  ~BlockingProcess();

  [[nodiscard]] bool is_running() const noexcept { return !has_returned_; }
  [[nodiscard]] bool has_world() const noexcept { return !scheduler_.expired(); }

  /// For the program: sleeps until `until`. Throws if the rank has been killed.
  void sleep_until(Instant until);

 private:
  [[nodiscard]] Instant now() const noexcept override { return cluster_.timeline.now(); }
  void sleep(std::span<pollfd> descriptors, Instant until) noexcept override;

  [[nodiscard]] bool is_sleep_over() const;
  void wake_if_ready();
  void run_if_ready();
  void resume();
  void tear_down();

  Cluster& cluster_;
  int rank_;
  const std::shared_ptr<LoopStandIn> loop_;
  std::weak_ptr<runtime::Scheduler> scheduler_;
  runtime::World* world_ = nullptr;  // The scheduler's.
  std::span<pollfd> descriptors_;
  Instant until_;
  bool is_woken_ = false;
  bool has_returned_ = false;
  std::binary_semaphore program_may_run_{0};
  std::binary_semaphore simulator_may_run_{0};
  std::jthread thread_;
};

}  // namespace tutti::simulator
