#pragma once

#include <tutti/group.hpp>

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "pending_calls.hpp"
#include "tensors.hpp"

namespace tutti::pytorch {

/// One process group's backend for the CPU, on one of Tutti's groups. backend.cpp has its life, and calls.cpp its
/// calls.
class Backend final : public c10d::Backend {
 public:
  using Tensors = std::vector<at::Tensor>;
  using TensorLists = std::vector<Tensors>;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  /// The default group takes the others along when it shrinks.
  Backend(Group group, bool is_default);

  [[nodiscard]] const Group& group() const noexcept { return group_; }
  /// Closes the group, and gives calls that are still pending only a moment to finish.
  void close();

  // NOLINTBEGIN(readability-const-return-type, bugprone-reserved-identifier): these are PyTorch's signatures.
  [[nodiscard]] const std::string getBackendName() const override { return "tutti"; }
  void setTimeout(std::chrono::milliseconds timeout) override;
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return calls_; }
  c10d::ErrorType getError() override;
  [[nodiscard]] bool supportsShrinking() const override { return true; }
  c10::intrusive_ptr<c10d::Backend> shrink(const std::vector<std::int64_t>& excluded, int flags,
                                           const c10::intrusive_ptr<Options>& options) override;
  bool supportsTensorAlloc(c10::DeviceIndex /*device*/) override { return true; }
  at::Tensor allocateTensor(long count, at::TensorOptions options) override;
  void waitForPendingWorks() override;
  void abort() override;
  void shutdown() override;

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override;
  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override;
  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override;
  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override;
  WorkPtr allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_coalesced(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override;
  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override;
  WorkPtr gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override;
  WorkPtr scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) override;
  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs, const c10d::ReduceScatterOptions& options) override;
  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override;
  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override;
  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_splits,
                        std::vector<std::int64_t>& input_splits, const c10d::AllToAllOptions& options) override;
  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override;
  WorkPtr send(Tensors& tensors, int destination, int tag) override;
  WorkPtr recv(Tensors& tensors, int source, int tag) override;
  WorkPtr recvAnysource(Tensors& tensors, int tag) override;
  WorkPtr barrier(const c10d::BarrierOptions& options) override;
  void monitoredBarrier(const c10d::BarrierOptions& options, bool waits_for_all) override;
  void startCoalescing() override;
  WorkPtr endCoalescing() override;
  // NOLINTEND(readability-const-return-type, bugprone-reserved-identifier)

 private:
  /// What the profiler, the future and the deadline need of a call.
  struct Description {
    c10d::OpType type;
    const char* title;
    const Tensors& inputs;
    const Tensors& outputs;
    std::chrono::milliseconds timeout = c10d::kUnsetTimeout;
  };

  /// Starts the call that `start(Operands&, CallOptions)` makes.
  template <class Start>
  WorkPtr launch(const Description& call, const Start& start);

  const Group group_;
  const bool is_default_;
  std::atomic<std::uint64_t> calls_ = 0;
  PendingCalls collectives_;
  const std::shared_ptr<CallHistory> history_ = std::make_shared<CallHistory>();
  std::optional<PendingCalls> coalesced_;  // Set from `startCoalescing` to `endCoalescing`.
  Group survivors_;                        // Kept, so that `shrink` can be called again with the right ranks.
};

}  // namespace tutti::pytorch
