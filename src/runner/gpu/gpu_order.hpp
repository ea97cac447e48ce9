#pragma once

#include <functional>
#include <map>

#include "runner/gpu/gpu_call.hpp"

namespace tutti::runtime {

/// Gives the GPU calls of all a world's groups one order, which is the same on every rank that two of them share.
/// NCCL's kernels would otherwise wait for each other in a circle.
///
/// Calls are launched as they were made, but for any run of those whose order is `agreed`. For each such launch, every
/// member proposes a time later than any that it has seen, and the latest proposal is its time. It goes when no other
/// launch of this rank's can turn out to be earlier (Skeen's algorithm).
class GpuOrder final : public Deferred {
 public:
  /// A launch's logical time, or this rank's proposal for it, and its group's context.
  using Timestamp = std::pair<std::uint64_t, std::uint64_t>;

  explicit GpuOrder(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

  /// A new number for `GpuCall::batch`.
  std::uint64_t next_batch() noexcept { return ++batches_; }
  void add(GpuCall& call) noexcept { queue_.push_back(call); }
  /// Forgets a call that has finished.
  void remove(GpuCall& call) noexcept;
  /// Has `run_deferred` called, since some call may have become ready.
  void reconsider() noexcept { scheduler_.defer(*this); }
  /// Launches the calls that are ready and whose time has come.
  void run_deferred() override;

  Timestamp propose(std::uint64_t context);
  /// Replaces a proposal with the latest of all members', and returns the result. `launch` runs when that time comes.
  Timestamp decide(Timestamp proposal, std::uint64_t time, std::function<void()> launch);
  void withdraw(Timestamp timestamp);

 private:
  bool advance_first();

  Scheduler& scheduler_;
  List<GpuCall> queue_;
  std::uint64_t batches_ = 0;
  std::int64_t agreeing_ = 0;
  std::uint64_t latest_time_ = 0;
  std::map<Timestamp, std::function<void()>> launches_;  // A launch has no function until its time is decided.
};

}  // namespace tutti::runtime
