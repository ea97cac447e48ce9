#pragma once

#include <tutti/options.hpp>

#include "backend/gpu_backend.hpp"
#include "operation/operation.hpp"

namespace tutti::runtime {

/// What `GpuOrder` asks of the runner of a call that has come to the front of its queue.
class GpuLauncher {
 public:
  /// Whether a call must stay in the queue, whatever its order, until earlier ones have been compared.
  [[nodiscard]] virtual bool is_held(const Operation& operation) const noexcept = 0;
  /// Whether a call whose order is `as_called` can be launched now.
  [[nodiscard]] virtual bool can_launch(const Operation& operation) const noexcept = 0;
  /// Launches such calls together.
  virtual void launch(std::vector<Operation*> batch) = 0;
  /// Lets a call whose order is `agreed` go on to find its place among the other such calls.
  virtual void begin_agreement(Operation& operation) = 0;

 protected:
  ~GpuLauncher() = default;
};

/// What the GPU runner keeps for a call on GPU tensors.
struct GpuCall final : RunnerState, Hook<> {
  /// Makes the call start after the work that is now on its tensors' streams.
  void mark_streams() {
    for (const cuda::Queue queue : queues) operands.ready.emplace_back(queue);
  }

  /// A stream that is to wait for the call, and the task that says when it does.
  struct StreamWaiter {
    Stream stream;
    Task* task;
  };

  GpuOperands operands;
  std::vector<cuda::Queue> queues;  ///< The streams of the call's tensors, each once.
  LaunchOrder order = LaunchOrder::as_called;
  StreamChoice streams;
  std::int64_t collectives_later_in_batch = 0;  ///< For a send or a receive, which they are launched ahead of.

  // The rest needs the scheduler's lock.

  Operation* operation = nullptr;
  GpuLauncher* launcher = nullptr;
  std::uint64_t batch = 0;         ///< Calls that were started together share this number, and a launch.
  std::int64_t place = 0;          ///< How many of its group's collectives are launched ahead of it.
  bool is_agreeing = false;        ///< `GpuLauncher::begin_agreement` has been reached.
  bool is_done = false;            ///< The call's kernels have ended.
  bool is_confirmed = false;       ///< The kernels that its output came from ended without being stopped.
  std::optional<cuda::Event> end;  ///< Set once the call has been enqueued.
  std::vector<StreamWaiter> waiters;
};

/// `operation` must be one for the GPU runner.
inline GpuCall& gpu_call_of(const Operation& operation) noexcept {
  return static_cast<GpuCall&>(*operation.runner_state);
}

}  // namespace tutti::runtime
