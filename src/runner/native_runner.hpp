#pragma once

#include "runner/transfer_runner.hpp"

namespace tutti::runtime {

/// Runs calls on the native backend, where a call's transfer is all there is to it.
class NativeRunner final : public TransferRunner {
 public:
  NativeRunner(GroupSink& group, const RunnerServices& services) noexcept : TransferRunner(group, services) {}

  void start(Operation& operation) override {
    start_transfer(operation, operation.call.collective, /*is_paused=*/!prepare_input(operation));
  }
  [[nodiscard]] bool can_withdraw(const Operation& operation) const noexcept override;
  bool flush_if_buffered(Operation& operation) override;
  [[nodiscard]] std::optional<std::uint64_t> receive_progress(const Operation& operation) const noexcept override;
  /// Drops the group's frames from now on, those of the other runners' transfers too.
  void revoke();

 private:
  void on_matched(Operation& operation) override { group_.succeed(operation); }
};

}  // namespace tutti::runtime
