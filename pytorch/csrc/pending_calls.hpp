#pragma once

#include <mutex>
#include <vector>

#include "work.hpp"

namespace tutti::pytorch {

/// Calls that a barrier, a shutdown or a coalescing block waits for. Any thread may use it.
class PendingCalls {
 public:
  /// With `keeps_finished`, a call that has already failed fails `all` too.
  explicit PendingCalls(bool keeps_finished = false) noexcept : keeps_finished_(keeps_finished) {}

  void add(const c10::intrusive_ptr<TorchWork>& work);
  /// A call that finishes when all of them have, and `last` too.
  [[nodiscard]] Started all(const Work& last = {}) const;

 private:
  struct Call {
    [[nodiscard]] bool has_finished() const { return handle.is_done() && (!has_epilogue || work.expired()); }

    Work handle;
    bool has_epilogue;
    c10::weak_intrusive_ptr<TorchWork> work;  // Weak, so that its tensors are not kept.
  };

  const bool keeps_finished_;
  mutable std::mutex mutex_;
  std::vector<Call> calls_;
  std::size_t prune_at_ = 0;
};

}  // namespace tutti::pytorch
