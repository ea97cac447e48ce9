#pragma once

#include <tutti/call_site.hpp>
#include <tutti/detail/completion.hpp>

#include "base/clock.hpp"
#include "native/fast_path.hpp"

namespace tutti::runtime {

class Communicator;

/// An in-place `all_reduce` with a built-in reduction, of a dense tensor that is ready and on the CPU.
struct PlainReduction {
  const std::shared_ptr<Engine>& engine;
  const Tensor& tensor;
  const Signature& signature;
  std::uint64_t key;
  std::optional<Duration> timeout;
  CallSite site;
};

/// The calls that are on the native backend's `FastPath`. Such a call is no `Operation`, and its group has only counted
/// it, which about halves its time.
///
/// Nothing else need know of them: taking `Engine::Lock` for any purpose but to start or drive one turns them all into
/// operations. So does an unexpected frame, mail, or a wait that is long enough to sleep in.
class QuickCalls {
 public:
  explicit QuickCalls(Engine& engine) noexcept : engine_(engine) {}

  /// Takes the lock. Null, having done nothing, if the call must be an operation.
  detail::Handle try_start(Communicator& group, const PlainReduction& reduction);

  // These need it held.

  [[nodiscard]] bool empty() const noexcept { return calls_.empty(); }
  /// Finishes a bounded number of calls. Returns whether it has finished any, or has had to `promote` them.
  bool run();
  /// Whether the oldest call was already the oldest when this was asked a time slice ago.
  bool is_stuck(Instant now) noexcept;
  /// Makes each an operation, whose outcome it will share. Returns whether there were any.
  bool promote() noexcept {
    if (empty()) return false;
    promote_all();
    return true;
  }
  /// The rank has left the world.
  void fail_all() noexcept;

 private:
  class QuickCall;

  [[nodiscard]] bool may_start(const Communicator& group) const noexcept;
  void finish(QuickCall& call) noexcept;
  void promote_all() noexcept;

  Engine& engine_;
  List<QuickCall> calls_;
};

}  // namespace tutti::runtime
