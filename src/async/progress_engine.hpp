#pragma once

#include <tutti/detail/completion.hpp>
#include <tutti/detail/loop.hpp>

#include "async/post_queue.hpp"
#include "async/time_source.hpp"
#include "base/list.hpp"
#include "base/raise.hpp"

namespace tutti::runtime {

/// Refuses the use of something that a forked child has inherited.
[[noreturn]] inline void reject_inherited() {
  reject("this belongs to the process that forked this one, and a child must start a world of its own");
}

/// Something that calls `ProgressEngine::drive` over and over, and can be told to pause. Its members are called under
/// the engine's lock.
class Poller : public Hook<> {
 public:
  /// Tells it to drive again when the `poll_fd` of `queue` is readable, at `until`, or on `wake`. Only a
  /// thread's poller is ever given a null `queue`.
  virtual void sleep(const std::shared_ptr<PostQueue>& queue, Instant until) noexcept = 0;
  /// Tells it that nothing is pending, so that it should drive again only on `wake`.
  virtual void idle(bool has_stopped) noexcept = 0;
  virtual void wake() noexcept = 0;
  /// Whether it is a thread in `wait()`, and not the world's own driver.
  [[nodiscard]] virtual bool is_waiter() const noexcept { return false; }

 protected:
  ~Poller() = default;
};

/// What a waiter drives to make a completion finish. Any thread may call it, with no lock held.
class ProgressEngine {
 public:
  ProgressEngine(const ProgressEngine&) = delete;
  ProgressEngine& operator=(const ProgressEngine&) = delete;

  /// Makes one progress pass. Returns false if that found nothing to do.
  virtual bool poll() = 0;
  /// Polls until `awaited` is done, which it returns true for, or until the caller should suspend.
  virtual bool spin(const detail::Completion& awaited) = 0;
  /// Does one time slice of work. Returns true if `poller` should call again at once, and otherwise tells it to pause.
  virtual bool drive(Poller& poller) = 0;
  /// Wakes a driver that has left a short call for its caller to finish. That caller waits on `running_loop`, if not
  /// null.
  virtual void wake_driver(const detail::Loop* running_loop) noexcept = 0;
  /// Makes sure that `poller` is not woken again, so that it can be destroyed.
  virtual void forget(Poller& poller) noexcept = 0;

  [[nodiscard]] detail::Loop& loop() const noexcept { return *loop_; }
  [[nodiscard]] const TimeSource& time() const noexcept { return time_; }

  /// Whether the process that forked this one made the engine. It must then not be locked, and it is never destroyed.
  [[nodiscard]] bool is_inherited() const noexcept { return is_inherited_; }

  /// How many threads are in `wait()`. Each calls `forget` once it has left the count.
  std::atomic<int> blocked_waits = 0;

 protected:
  ProgressEngine(std::shared_ptr<detail::Loop> loop, const TimeSource& time) noexcept
      : loop_(std::move(loop)), time_(time) {}
  ~ProgressEngine() = default;

  void mark_inherited() noexcept { is_inherited_ = true; }

 private:
  const std::shared_ptr<detail::Loop> loop_;
  const TimeSource time_;
  bool is_inherited_ = false;
};

}  // namespace tutti::runtime
