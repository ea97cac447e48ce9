#pragma once

#include <set>

#include "runner/gpu/agreed_launch.hpp"
#include "runner/gpu/confirmer.hpp"
#include "runner/transfer_runner.hpp"

namespace tutti::runtime {

/// Runs calls on GPU tensors. A call's transfer compares its signature beside the launch. It succeeds when both have,
/// and the `Confirmer` has heard from its peers.
class GpuRunner final : public TransferRunner, private GpuLauncher {
 public:
  GpuRunner(GroupSink& group, const RunnerServices& services, int device, StreamChoice streams);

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

  [[nodiscard]] bool is_held(const Operation& operation) const noexcept override;
  [[nodiscard]] bool can_launch(const Operation& operation) const noexcept override;
  void launch(std::vector<Operation*> batch) override;
  void begin_agreement(Operation& operation) override;

  GpuOrder& order_of(const Operation& operation) noexcept;
  void sign_place(Operation& operation);
  void reconsider() noexcept;
  void submit(const std::vector<Operation*>& batch);
  void on_launch_done(const std::vector<Operation*>& batch, const std::optional<Error>& error);
  void on_confirmed(Operation& operation);
  void succeed_if_complete(Operation& operation);

  GpuConnection connection_;
  Confirmer confirmer_;
  std::optional<GpuOrder> transfer_order_;  // For the sends and receives, if the backend orders them apart.
  AgreedLaunch agreed_launch_;
  Sequencer sequencer_;                           // For the calls whose order is `agreed`.
  std::int64_t collectives_ = 0;                  // Started so far.
  std::multiset<std::int64_t> unmatched_places_;  // Of the transfers that share the collectives' communicator.
  std::uint64_t batch_ = 0;                       // Not 0 while calls are being started.
};

}  // namespace tutti::runtime
