#pragma once

#include "runner/gpu/agreed_launch.hpp"
#include "runner/transfer_runner.hpp"

namespace tutti::runtime {

/// Runs calls on GPU tensors. A call's transfer compares its signature beside the launch, and it succeeds when both
/// have.
///
/// A kernel that is stopped still tells its peers to go on, so theirs can end normally over garbage. A call therefore
/// also waits to hear that they were not stopped: a collective by a barrier, and a receive by a word from its sender.
class GpuRunner final : public TransferRunner, private GpuLauncher {
 public:
  GpuRunner(GroupSink& group, const RunnerServices& services, int device);

  /// How NCCL runs a collective depends on what shares its launch, so this makes the ranks agree on that too.
  static void sign_batch(std::span<Operation* const> operations) noexcept;
  /// Lets the calls that have been started since the last time be launched, together.
  void end_batch();

  void start(Operation& operation) override;
  void on_inputs_ready(Operation& operation) override;
  void on_finish(Operation& operation, const std::shared_ptr<Failure>& failure) override;
  [[nodiscard]] std::optional<StallCause> stall_cause() const override;
  detail::Handle order_on_stream(Operation& operation, Stream stream) override;
  [[nodiscard]] bool needs(MemberState state) const noexcept override;
  void stop(const Error& why) override;
  bool release() override;

 private:
  void on_matched(Operation& operation) override;
  /// A call's kernel cannot end alone, so its failure is the group's.
  void on_call_failed(Operation& /*operation*/, const Error& error) override { group_.fail(error); }
  void on_output_allocated(Operation& operation) override;

  [[nodiscard]] bool can_launch(const Operation& operation) const noexcept override;
  void launch(std::vector<Operation*> batch) override;
  void begin_agreement(Operation& operation) override;

  void on_launch_done(const std::vector<Operation*>& batch, const std::optional<Error>& error);
  InternalCalls::Callback confirmer_of(std::vector<Operation*> operations);
  void succeed_if_complete(Operation& operation);

  GpuConnection connection_;
  InternalCalls confirmations_;
  AgreedLaunch agreed_launch_;
  Sequencer sequencer_;      // For the calls whose order is `agreed`.
  std::uint64_t batch_ = 0;  // Not 0 while calls are being started.
};

}  // namespace tutti::runtime
