#pragma once

#include <tutti/monitoring.hpp>

#include <functional>

#include "engine/blame.hpp"

namespace tutti::runtime {

/// Looks into the calls of one group that are late or differ: it asks the other ranks, then reports or fails them.
class Watchdog {
 public:
  using StallHook = std::function<void(const Stall&)>;

  explicit Watchdog(Communicator& group) noexcept : group_(group) {}

  /// Calls that start from now on are reported after `patience`, or else halfway to their deadlines.
  void set_stall_hook(StallHook hook, std::optional<Duration> patience);

  /// Now, as precisely as a call with this timeout needs it.
  [[nodiscard]] Instant start_of(Duration timeout) const noexcept;
  /// Starts the clock of a call, and returns when `expire` should first see it.
  Instant watch(Operation& operation, Duration timeout, Instant start) const noexcept;
  /// The call has finished.
  void forget(const Operation& operation) noexcept {
    if (stall_.subject == &operation || last_.subject == &operation) [[unlikely]] {
      dismiss(operation);
    }
  }

  void expire(Instant now);
  void on_mismatch(Operation& operation, const Error& found);
  void on_answer(int rank, Answer answer);
  /// Acts on the inquiries that have no more to wait for.
  void review(Instant now);

 private:
  struct Inquiry {
    Operation* subject = nullptr;  // Null if there is none.
    std::uint64_t id = 0;
    Instant ends;  // Whoever has not answered by then is taken to be unable to.
    Answers answers;
    std::vector<int> awaited;
  };

  void dismiss(const Operation& operation) noexcept;
  Inquiry inquire(Operation& subject, Instant ends);
  bool is_over(Inquiry& inquiry, Instant now);
  void report_stall(Instant now);

  Communicator& group_;
  std::shared_ptr<StallHook> stall_hook_;
  std::optional<Duration> patience_;
  std::uint64_t last_id_ = 0;
  Inquiry stall_;
  Inquiry last_;  // Into the call that is about to fail the group.
  std::optional<Error> mismatch_;
};

}  // namespace tutti::runtime
