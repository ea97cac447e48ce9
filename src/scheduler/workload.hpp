#pragma once

#include <tutti/error.hpp>

#include "base/clock.hpp"

namespace tutti::runtime {

/// The work that a scheduler drives: one rank's part in one world. Every member is called under the scheduler's lock.
class Workload {
 public:
  Workload() = default;
  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  virtual ~Workload() = default;

  /// Does a bounded amount of work, and returns whether there was any.
  virtual bool progress() = 0;
  /// Acts on the deadlines that have passed, and gives the others to `Scheduler::watch_deadline` again.
  virtual void expire(Instant now) = 0;

  /// Turns every fast call into an operation. See `FastCalls`.
  virtual void fall_back() noexcept = 0;

  /// Whether a pending call waits for another host.
  [[nodiscard]] virtual bool awaits_other_hosts() const noexcept = 0;
  /// Whether a long frame from another host has come in part.
  [[nodiscard]] virtual bool is_mid_frame() const noexcept = 0;
  /// Makes the next `progress` look at other hosts, even if no call waits for one.
  virtual void poll_remote_next() noexcept = 0;
  /// Asks peers to ring the doorbell, since the caller is about to sleep.
  virtual void request_wakeup() noexcept = 0;

  /// Fails everything, and tells the peers that this rank has left the world. It may be called again.
  virtual void on_out_of_memory() noexcept = 0;
  /// Aborts and closes every group. The scheduler stops once their backends have let go.
  virtual void abort_everything(const Error& why) = 0;
  /// Gives back every descriptor and thread, since the scheduler is stopping.
  virtual void disconnect() noexcept = 0;
};

}  // namespace tutti::runtime
