#pragma once

#include <tutti/device.hpp>
#include <tutti/error.hpp>

#include <optional>
#include <string>
#include <vector>

#include "async/failure.hpp"
#include "call/membership.hpp"
#include "scheduler/task.hpp"

namespace tutti::native {
struct Transfer;
}

namespace tutti::runtime {

class Operation;

/// Which of its group's runners a call needs. It is decided once, when the call is built.
enum class RunnerKind : std::uint8_t {
  backend,  ///< The runner of the group's backend for the CPU.
  native,   ///< The native runner, whatever that backend: for sends, receives and Tutti's own collectives.
  gpu,
  device,  ///< The runner of the outside backend that has claimed the device of the call's tensors.
};

/// What a runner keeps for one call, if that is more than the operation has.
class RunnerState {
 public:
  RunnerState() = default;
  RunnerState(const RunnerState&) = delete;
  RunnerState& operator=(const RunnerState&) = delete;
  virtual ~RunnerState() = default;
};

/// Whom a call is waiting for, and why.
struct StallCause {
  std::vector<int> ranks;
  std::string text;
};

/// Carries out the calls of one group on one kind of backend: native, fake, ordered or GPU. It is the only interface
/// between a group and its backends, and reports back through `GroupSink`. Every member needs the scheduler's lock.
class Runner {
 public:
  Runner() = default;
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  virtual ~Runner() = default;

  // One call, from when it is pending until it finishes. If one of the first two throws, the group fails.

  /// Gives the call its place among the peers' calls, even if it is still waiting for its input.
  virtual void start(Operation& operation) = 0;
  virtual void on_inputs_ready(Operation& operation) = 0;
  /// Something has become of the native transfer that the runner started for the call.
  virtual void on_transfer_event(Operation& /*operation*/, native::Transfer& /*transfer*/) {}
  /// The group has failed, so the call must let go of its memory. If `Operation::is_memory_in_use` is still set
  /// afterwards, the runner finishes the call later.
  virtual void abort(Operation& /*operation*/) noexcept {}
  /// The call is finishing, with `failure` unless that is null.
  virtual void on_finish(Operation& /*operation*/, const std::shared_ptr<Failure>& /*failure*/) {}

  /// Whether the call is a receive that no peer knows of, and so can end without failing the group.
  [[nodiscard]] virtual bool can_withdraw(const Operation& /*operation*/) const noexcept { return false; }
  /// Whether the call is a send that needs its memory no more. If so, it is sent on its way.
  virtual bool flush_if_buffered(Operation& /*operation*/) { return false; }
  /// For a receive whose message has begun to come: a digest that changes as more comes.
  [[nodiscard]] virtual std::optional<std::uint64_t> receive_progress(const Operation& /*operation*/) const noexcept {
    return std::nullopt;
  }
  /// Why the call is late, if that is for a reason that only this runner knows.
  [[nodiscard]] virtual std::optional<StallCause> stall_cause() const { return std::nullopt; }
  /// Has `stream` wait for the call on the GPU, and returns what finishes once it does. Null if it cannot.
  virtual detail::Handle order_on_stream(Operation& /*operation*/, Stream /*stream*/) { return {}; }

  // The whole group.

  /// Whether a member that moves to `state` holds up a call in a way that no transfer would notice.
  [[nodiscard]] virtual bool needs(MemberState /*state*/) const noexcept { return false; }
  /// The group has failed or is closing, and nothing more may be launched. It may be called again.
  virtual void stop(const Error& /*why*/) {}
  /// The group has no calls left. Returns whether the backend has let go of all that it holds. If it has not, the
  /// runner calls `GroupSink::close_if_drained` when it has.
  virtual bool release() { return true; }
};

}  // namespace tutti::runtime
