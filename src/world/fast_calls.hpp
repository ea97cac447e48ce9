#pragma once

#include "native/fast_path.hpp"
#include "world/communicator.hpp"

namespace tutti::runtime {

/// An in-place `all_reduce` with a built-in reduction, of a dense tensor that is ready and on the CPU.
struct FastCallArgs {
  const std::shared_ptr<Scheduler>& scheduler;
  const Tensor& tensor;
  const Signature& signature;
  std::uint64_t key;
  std::optional<Duration> timeout;
  CallSite site;
};

/// The calls that are on the native backend's `FastPath`. Such a call is no `Operation`, and its group has only counted
/// it, which about halves its time.
///
/// Nothing else need know of them. Taking `Scheduler::Lock` for any purpose but to start or drive one makes them all
/// fall back to being operations. So does an unexpected frame, posted work, or a wait that is long enough to sleep in.
class FastCalls {
 public:
  explicit FastCalls(const WorldServices& world) noexcept : world_(world), scheduler_(world.scheduler) {}

  /// Takes the lock, and starts a fast call. Null, having done nothing, if the call must be an operation.
  detail::Handle try_start(Communicator& group, const FastCallArgs& args);

  // The rest need the lock held.

  [[nodiscard]] bool empty() const noexcept { return calls_.empty(); }
  /// Finishes a bounded number of calls. Returns whether it has finished any, or they have had to fall back.
  bool run();
  /// Whether the oldest call was already the oldest when this was asked a time slice ago.
  bool is_stuck(Instant now) noexcept;
  /// Makes each call an operation, whose outcome it will share.
  void fall_back() noexcept;
  /// Fails every call, since the rank has left the world.
  void fail_all() noexcept;

 private:
  class FastCall;

  [[nodiscard]] native::Protocol& protocol() const noexcept { return world_.data->protocol; }
  [[nodiscard]] bool may_start(const Communicator& group) const noexcept;
  void finish(FastCall& call, const std::shared_ptr<Failure>& failure) noexcept;

  const WorldServices& world_;
  Scheduler& scheduler_;
  List<FastCall> calls_;
};

}  // namespace tutti::runtime
