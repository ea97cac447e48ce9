#pragma once

#include <memory>

#include "async/post_queue.hpp"
#include "base/list.hpp"

namespace tutti::runtime {

/// How long a driver looks for work before it pauses. A round is about a microsecond of looking at channels, or one
/// yield if ranks outnumber cores.
struct Spinning {
  int channel_polls_per_round = 64;
  /// After this many quiet rounds, a waiter gives the loop back.
  int rounds_before_suspending = 16;
  int rounds_before_sleeping = 48;
  /// Spinning for a slow link gains nothing, and takes the core from a caller that computes meanwhile.
  int rounds_before_sleeping_mid_frame = 8;
};

/// Something that calls `Engine::drive` over and over, and can be told to pause. Its members are called under the
/// engine's lock.
class Sleeper : public Hook<> {
 public:
  /// Drive again when `inbox`'s descriptor is readable, at `until`, or on `wake`.
  virtual void sleep(const std::shared_ptr<PostQueue>& inbox, Instant until) noexcept = 0;
  /// Nothing is pending: drive again only on `wake`.
  virtual void idle() noexcept = 0;
  virtual void wake() noexcept = 0;

 protected:
  ~Sleeper() = default;
};

/// Keeps an engine going when nobody is waiting.
class Driver {
 public:
  Driver() = default;
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;
  virtual ~Driver() = default;

  /// Under the engine's lock: has the user's executor run `hook` later.
  virtual void post(std::function<void()> hook) = 0;
  /// Under the engine's lock: it now sleeps on this descriptor.
  virtual void watch(int /*descriptor*/) {}
  /// Under the engine's lock: it has got its first pending work, or finished its last.
  virtual void set_busy(bool /*is_busy*/) noexcept {}
  /// Under the engine's lock: it will never have work again.
  virtual void stop() noexcept = 0;
};

}  // namespace tutti::runtime
