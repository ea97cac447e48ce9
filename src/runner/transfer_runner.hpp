#pragma once

#include "operation/group_sink.hpp"
#include "runner/services.hpp"

namespace tutti::runtime {

/// What every runner with real peers has in common: each call gets a native transfer, which compares it with the
/// peers' calls and learns their sizes. The transfer moves the call's data too, unless another backend is to.
class TransferRunner : public CopyingRunner {
 public:
  void on_inputs_ready(Operation& operation) override;
  void on_transfer_event(Operation& operation, native::Transfer& transfer) final;
  void abort(Operation& operation) noexcept final;
  void on_finish(Operation& operation, const std::shared_ptr<Failure>& /*failure*/) override {
    release_transfer(operation);
  }
  void on_copied(Operation& operation) final;

 protected:
  TransferRunner(GroupSink& group, const RunnerServices& services) noexcept : group_(group), services_(services) {}

  /// Returns whether the call's input can be read now. If it cannot, the transfer is resumed once it can.
  bool prepare_input(Operation& operation) const {
    return !operation.is_waiting_for_input() && (!operation.copies_input || services_.copier.separate_input(operation));
  }
  /// Starts the call's transfer, which moves `payload`.
  void start_transfer(Operation& operation, const Collective& payload, bool is_paused) const {
    operation.transfer = &services_.protocol.start({.group = &group_.members,
                                                    .call = &operation.call,
                                                    .payload = &payload,
                                                    .listener = &operation,
                                                    .is_paused = is_paused});
  }
  void release_transfer(Operation& operation) const noexcept {
    if (operation.transfer != nullptr) services_.protocol.release(*std::exchange(operation.transfer, nullptr));
  }

  /// The call's transfer has succeeded, so every rank that takes part has made the same call.
  virtual void on_matched(Operation& operation) = 0;
  /// The call's transfer has failed, in a way that leaves the native backend's other calls unharmed.
  virtual void on_call_failed(Operation& operation, const Error& error);
  /// The call's output has just been allocated, now that the peers' sizes are known.
  virtual void on_output_allocated(Operation& /*operation*/) {}

  GroupSink& group_;
  const RunnerServices& services_;

 private:
  void allocate_output(Operation& operation, native::Transfer& transfer);
  void on_transfer_error(Operation& operation, const native::Transfer& transfer);
};

}  // namespace tutti::runtime
