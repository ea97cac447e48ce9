#pragma once

#include "native/transfer.hpp"
#include "operation/described_call.hpp"
#include "operation/runner.hpp"
#include "scheduler/scheduler.hpp"
#include "trace/flight_recorder.hpp"

namespace tutti::runtime {

/// What a rank learns when its call has been matched with its peers'.
struct MatchInfo {
  native::Envelope envelope;        ///< What a receive has matched.
  std::vector<std::int64_t> sizes;  ///< What each rank announced, for a collective with `Counts::dynamic`.
};

/// The part of a call that depends on what the peers say. Its members run under the scheduler's lock, and may throw.
class CallHooks {
 public:
  /// Gives a collective with `Counts::dynamic` its output.
  virtual void allocate_output(const MatchInfo& /*match*/, Collective& /*collective*/) {}
  virtual void on_success(const MatchInfo& /*match*/) {}
  /// The call is about to fail here with its group, though it may have succeeded on other ranks.
  virtual void on_group_failure(const Error& /*cause*/) {}

 protected:
  ~CallHooks() = default;
};

/// What an operation asks of its group, under the scheduler's lock.
class OperationOwner {
 public:
  /// Gives `operations` their places, in order and so that they share a write.
  virtual void start(std::span<Operation* const> operations) = 0;
  virtual void on_inputs_ready(Operation& operation) = 0;
  virtual void on_failed_input(Failure& cause) = 0;
  /// The last handle of a call on borrowed memory has gone. Returns whether the call may touch that until it finishes.
  virtual bool abandon(Operation& operation) = 0;

 protected:
  ~OperationOwner() = default;
};

/// The copy of an input that overlaps its call's output.
struct InputCopy {
  FlatTensors other;        ///< The copy while it is being made, and then the original.
  std::int64_t copied = 0;  ///< Elements.
};

/// Tags the list of the operations that `Copier` is working for.
struct Copying;

/// One of the user's calls, from when it is built until it is published.
class Operation final : public DescribedCall, public Hook<>, public Hook<Copying>, public native::TransferListener {
 public:
  Operation(std::shared_ptr<ProgressEngine> scheduler, OperationOwner& owner) noexcept
      : DescribedCall(std::move(scheduler)), owner_(&owner) {}
  ~Operation() override;

  // Before it starts. No lock is held.

  /// Keeps the operation from touching any data until `producer` has succeeded.
  void await_input(const detail::Handle& producer);
  /// Ends its description.
  void seal() noexcept { borrows_ |= borrows_itself(); }
  Operation& to_operation() noexcept override { return *this; }
  void discard() noexcept override;
  /// Starts `operations`, which are of one group, in order and so that they share a write.
  static void start(std::span<Operation* const> operations);

  // Once it has started, under the scheduler's lock.

  [[nodiscard]] bool is_waiting_for_input() const noexcept { return awaited_inputs_ > 0; }
  /// Whether every rank that takes part is known to have made the call.
  [[nodiscard]] bool is_agreed() const noexcept;
  [[nodiscard]] CallSummary summary() const noexcept {
    return {call.signature, call.key, number, site, began, call.collective.root};
  }
  /// Its size once it has succeeded, as `CallMetrics::bytes` counts it.
  [[nodiscard]] std::uint64_t bytes() const noexcept {
    const Collective& data = call.collective;
    const bool is_receive = call.signature.kind == CallKind::recv;
    return (is_receive ? result->count : std::max(data.input.count(), data.output.count())) * size_of(data.dtype);
  }
  /// Takes it out of its group, which is done with it.
  void leave_group() noexcept;

  // Its description.

  Call call;
  CallSite site;
  std::optional<Duration> timeout;  ///< Its own timeout until it starts, and then the one that applies.
  std::shared_ptr<CallHooks> hooks;
  Received* result = &received;  ///< Its own, or that of the fast call that it was.
  RunnerKind runner_kind = RunnerKind::backend;
  const BackendInfo* device_backend = nullptr;  ///< For `RunnerKind::device`. Valid until it has started.
  bool copies_input = false;                    ///< Its input overlaps its output.

  // Its group's bookkeeping.

  std::int64_t number = unnumbered;
  TimeSource::Tick began = 0;
  Instant stalls_at = never;
  Instant deadline = never;
  std::uint64_t seen_progress = 0;  ///< Not 0 once a receive that is due has been seen to move: a digest of how far.

  // Its runner's bookkeeping.

  Runner* runner = nullptr;  ///< Set while it is pending.
  std::unique_ptr<RunnerState> runner_state;
  native::Transfer* transfer = nullptr;
  std::uint64_t sequencer_id = 0;
  std::unique_ptr<InputCopy> input_copy;
  bool is_memory_in_use = false;  ///< Another thread or process may be using its memory, so it must not finish.

 private:
  class InputDependency;

  void on_event(native::Transfer& changed) override { runner->on_transfer_event(*this, changed); }
  void on_input(const InputDependency& input, const std::shared_ptr<Failure>& failure);
  detail::Handle order_on_stream(Stream stream) override;
  void abandon() noexcept override;
  void release_resources() noexcept override;
  [[nodiscard]] bool borrows_itself() const noexcept;

  int awaited_inputs_ = 0;
  OperationOwner* owner_;  // Null once it has finished.
  std::vector<detail::Handle> producers_;
  // One for each producer, until that has finished. They own themselves once the operation has started.
  std::vector<InputDependency*> inputs_;
};

}  // namespace tutti::runtime
