#pragma once

#include <tutti/options.hpp>

#include <functional>
#include <map>

#include "backend/gpu_backend.hpp"
#include "engine/deferred.hpp"
#include "engine/task.hpp"

namespace tutti::runtime {

class Communicator;
class Operation;

/// What the engine keeps for a call on GPU tensors.
struct GpuCall : Hook<> {
  /// Makes it start after the work that is now on its tensors' streams.
  void mark_streams() {
    for (const cuda::Queue queue : queues) operands.ready.emplace_back(queue);
  }

  /// A stream that is to wait for the call, and the task that says when it does.
  struct Follower {
    Stream stream;
    Task* task;
  };

  GpuOperands operands;
  std::vector<cuda::Queue> queues;  ///< Of its tensors, each once.
  LaunchOrder order = LaunchOrder::as_called;

  // Under the engine's lock.
  Operation* operation = nullptr;
  Communicator* group = nullptr;
  std::uint64_t batch = 0;    ///< Calls that were started together share it, and a launch.
  bool is_under_way = false;  ///< Its order is `agreed`, and it has been let through to find that.
  bool is_done = false;       ///< On the GPU.
  bool is_confirmed = false;  ///< The kernels that its output came from ended without being stopped.
  std::optional<cuda::Event> end;
  std::vector<Follower> followers;
};

/// Gives the GPU calls of all a world's groups one order, which is the same on every rank that two of them share.
/// NCCL's kernels would otherwise wait for each other in a circle.
///
/// Calls are launched as they were made, but for any run of those whose order is `agreed`. For each such launch, every
/// member bids a time later than any that it has seen, and the highest bid is its time. It goes when no other launch
/// of this rank's can turn out to be earlier (Skeen's algorithm).
class GpuOrder final : public Deferred {
 public:
  /// A launch's time, or this rank's bid for it, and its group.
  using Slot = std::pair<std::uint64_t, std::uint64_t>;

  explicit GpuOrder(Engine& engine) noexcept : engine_(engine) {}

  /// For the calls of one batch.
  std::uint64_t next_batch() noexcept { return ++batches_; }
  void add(GpuCall& call) noexcept { line_.push_back(call); }
  /// It has finished.
  void remove(GpuCall& call) noexcept;
  /// Launches what it can. Some call may have become ready.
  void run_deferred() override;

  Slot bid(std::uint64_t context);
  /// Replaces a bid with the highest, and returns the new slot. `launch` runs in its turn.
  Slot settle(Slot bid, std::uint64_t time, std::function<void()> launch);
  void withdraw(Slot slot);

 private:
  bool pass_first();

  Engine& engine_;
  List<GpuCall> line_;
  std::uint64_t batches_ = 0;
  std::int64_t under_way_ = 0;
  std::uint64_t latest_time_ = 0;
  std::map<Slot, std::function<void()>> slots_;  // With no function until it is settled.
};

}  // namespace tutti::runtime
