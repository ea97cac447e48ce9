#pragma once

namespace tutti::runtime {

/// Keeps a scheduler going when nobody is waiting. All its members but `join` are called under the scheduler's lock.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Begins to drive, once the scheduler owns the driver.
  virtual void start() = 0;
  /// The scheduler sleeps on this descriptor from now on.
  virtual void watch(int /*descriptor*/) {}
  /// The scheduler has got its first pending work, or finished its last.
  virtual void set_busy(bool /*is_busy*/) noexcept {}
  /// Has the loop call `Scheduler::poll_during_standby`. Only a driver that can be on standby is asked.
  virtual void poll_on_loop() noexcept {}
  /// The scheduler will never have work again.
  virtual void stop() noexcept = 0;
  /// Waits for the driver's thread to end, if it has one. The scheduler has stopped.
  virtual void join() noexcept {}
};

}  // namespace tutti::runtime
