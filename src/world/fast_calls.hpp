#pragma once

#include "native/fast_path.hpp"
#include "world/fast_call.hpp"

namespace tutti::runtime {

/// A world's calls that are on the native backend's `FastPath`. Their groups have only counted them.
///
/// Nothing else need know of them, since they all *fall back* to being operations before anything else happens to a
/// group: when `Scheduler::Lock` is taken for any purpose but to start or drive one, and when a pass has other news.
/// So every operation is older than every fast call.
class FastCalls {
 public:
  explicit FastCalls(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

  /// `protocol` must last as long as any group is open.
  void connect(native::Protocol& protocol) noexcept { protocol_ = &protocol; }

  /// Takes the lock, and starts a call. Returns false, having done nothing, if it must start as an operation.
  bool try_start(FastCall& call);
  /// Takes the lock, and starts a batch of fast calls, as operations from the first that must be one. Returns how many
  /// it started, which is all unless memory has run out.
  std::size_t start(std::span<const detail::Handle> calls);

  // The rest need the lock held.

  /// Finishes the calls that are ready. The endpoints have been flushed since those were sent.
  void finish_ready() noexcept;
  /// Makes each call an operation, or else finishes it. Returns whether there were any.
  bool fall_back() noexcept;
  /// Fails every call, since the rank has left the world.
  void fail_all() noexcept;

 private:
  bool send(FastCall& call) noexcept;
  void admit(FastCall& call, TimeSource::Tick now) noexcept;
  bool post(FastCall& call);
  void take_arrivals(std::span<const detail::Handle> calls);
  bool start_as_operations(std::span<const detail::Handle> calls);
  void finish(FastCall& call, const std::shared_ptr<Failure>& failure) noexcept;

  Scheduler& scheduler_;
  native::Protocol* protocol_ = nullptr;
  List<FastCall> calls_;
};

}  // namespace tutti::runtime
