#pragma once

#include "base/free_list.hpp"
#include "engine/copier.hpp"
#include "engine/gpu_order.hpp"
#include "engine/task.hpp"
#include "native/transfer.hpp"
#include "trace/flight_recorder.hpp"

namespace tutti::runtime {

class Communicator;

/// What a rank learns when a call's ranks have met.
struct MatchInfo {
  native::Envelope envelope;        ///< For a receive.
  std::vector<std::int64_t> sizes;  ///< For a collective with `Counts::dynamic`: what each rank announced.
};

/// The part of a call that depends on what the peers say. Both members run under the engine's lock, and may throw.
class CallHooks {
 public:
  /// With `Counts::dynamic`: gives the collective its output.
  virtual void allocate_output(const MatchInfo& /*match*/, Collective& /*collective*/) {}
  /// The call has succeeded.
  virtual void on_success(const MatchInfo& /*match*/) {}

 protected:
  ~CallHooks() = default;
};

/// One of the user's calls.
class Operation final : public Task,
                        public Hook<>,
                        public native::TransferListener,
                        public FreeListAllocated<Operation> {
 public:
  Operation(std::shared_ptr<Engine> engine, Communicator& group) noexcept : Task(std::move(engine)), group_(&group) {}
  ~Operation() override;

  // Before it starts.

  /// It touches no data until `producer` has succeeded.
  void await_input(const detail::Handle& producer);
  /// Its description is complete. If `is_staged`, it belongs to a batch that is yet to be submitted.
  void seal(bool is_staged) noexcept;
  /// Fails an operation that will never start. No lock is held.
  void discard(const char* why) noexcept;

  /// Starts `operations`, which are of one group, in order and so that they share a write.
  static void start(std::span<Operation* const> operations);

  [[nodiscard]] bool is_waiting_for_input() const noexcept { return awaited_inputs_ > 0; }
  /// Under the engine's lock. No peer knows of such a call, so it can end alone.
  [[nodiscard]] bool is_unmatched_receive() const noexcept {
    return call.signature.kind == CallKind::recv && transfer != nullptr && transfer->unopened > 0 && !gpu;
  }
  /// Under the engine's lock. Whether every rank that takes part is known to have made the call.
  [[nodiscard]] bool is_agreed() const noexcept;
  /// Under the engine's lock, while it is pending.
  [[nodiscard]] Communicator& group() const noexcept { return *group_; }
  /// Under the engine's lock: the group is done with it.
  void leave_group() noexcept;

  Call call;
  CallSite site;
  std::optional<Duration> timeout;  ///< Its own, until it starts; then the one that applies.
  std::shared_ptr<CallHooks> hooks;
  std::unique_ptr<GpuCall> gpu;  ///< Null if its tensors are on the CPU.
  bool is_native = false;        ///< Runs on the native backend, whatever the group's.
  bool copies_input = false;     ///< Its input overlaps its output.

  // The group's, under the engine's lock.
  std::int64_t number = unnumbered;
  TimeSource::Tick began = 0;
  Instant stalls_at = never;
  Instant deadline = never;
  native::Transfer* transfer = nullptr;
  std::uint64_t ticket = 0;                    ///< Its number with the sequencer, if it has one.
  bool is_in_backend = false;                  ///< Another thread or process may be using its memory.
  std::optional<std::uint64_t> seen_progress;  ///< A digest of how far a receive that is due had got, when last seen.
  Copier::Job copy;

 private:
  class Gate;

  void on_event(native::Transfer& changed) override;
  void on_input(const Gate& gate, const std::shared_ptr<Failure>& failure);
  detail::Handle follow(Stream stream) override;
  void abandon() noexcept override;
  void release_resources() noexcept override;
  [[nodiscard]] bool borrows_itself() const noexcept;

  Communicator* group_;  // Null once finished.
  std::vector<detail::Handle> producers_;
  std::vector<Gate*> gates_;  // One for each producer, until that has finished. They own themselves once it starts.
  int awaited_inputs_ = 0;
};

}  // namespace tutti::runtime
