#pragma once

#include <tutti/calls.hpp>

#include "base/recycling.hpp"
#include "scheduler/task.hpp"

namespace tutti::runtime {

class Operation;

/// One of the user's calls, once its arguments have been checked: an `Operation`, or a `FastCall` that may become one.
class DescribedCall : public Task, public Recycled, private detail::Source<Received> {
 public:
  using Task::Task;

  /// Says whether the call belongs to a batch that is yet to be submitted.
  void set_staged(bool is_staged) noexcept { is_staged_.store(is_staged, std::memory_order_relaxed); }
  /// The call as an operation, whose outcome it shares.
  virtual Operation& to_operation() = 0;
  /// Ends a call whose batch has gone without being submitted. No lock is held.
  virtual void discard() noexcept = 0;
  /// `received`, for a future that has the call's handle too. The pointer owns nothing.
  [[nodiscard]] std::shared_ptr<const Source> received_source() const noexcept {
    return {std::shared_ptr<void>(), static_cast<const Source*>(this)};
  }

  Received received;  ///< What a receive has got, once it has succeeded.

 protected:
  static constexpr const char* discarded = "the batch was destroyed before it was submitted";

 private:
  [[nodiscard]] Received get() const override { return received; }
};

}  // namespace tutti::runtime
