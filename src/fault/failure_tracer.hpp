#pragma once

#include <deque>
#include <optional>
#include <thread>

#include "operation/group_state.hpp"

namespace tutti::runtime {

/// Writes a trace when a group fails. It needs the scheduler's lock.
///
/// A short trace is written by the caller, and a long one by a thread, so that the loop goes on. All the groups that
/// fail while that thread writes share one more trace, and no failure is published until the last is on disk.
class FailureTracer {
 public:
  /// With no `folder`, it writes nothing.
  FailureTracer(Scheduler& scheduler, Telemetry& telemetry, const GroupLists& groups, std::string folder)
      : scheduler_(scheduler), telemetry_(telemetry), groups_(groups), folder_(std::move(folder)) {}

  [[nodiscard]] const std::string& folder() const noexcept { return folder_; }

  /// Takes a trace, unless this group has had one. If the result is not null, destroying it writes the trace, which
  /// should be without the lock.
  [[nodiscard]] std::shared_ptr<void> on_failure(std::uint64_t context, const Error& error);

  /// Waits for the thread, without the lock.
  void join() noexcept;

 private:
  struct Cause {
    std::uint64_t context;
    Error error;
  };
  struct Dump {
    Trace trace;
    std::string group;             // The name that the log gives.
    std::uint64_t finished_calls;  // How many calls had finished. They have yet to be copied from the recorder.
  };

  [[nodiscard]] Dump take(const Cause& cause) const;
  void copy_in_slices(Dump& dump) const;
  void write(Dump dump, PostQueue& queue) const noexcept;
  void write_until_current(std::optional<Dump> dump, PostQueue& queue) noexcept;

  Scheduler& scheduler_;
  Telemetry& telemetry_;
  const GroupLists& groups_;
  const std::string folder_;
  std::deque<std::uint64_t> traced_;  // The groups that have failed most recently.
  std::optional<Cause> missed_;       // The last failure since the thread's trace was taken.
  bool is_writing_ = false;
  std::thread thread_;
};

}  // namespace tutti::runtime
