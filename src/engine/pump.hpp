#pragma once

#include <optional>

#include "engine/engine.hpp"

namespace tutti::runtime {

/// Drives an engine from one chain of handlers on an event loop, each of which does one slice of work. It decides when
/// to run, sleep and wake, and its `Loop` does the waiting.
class Pump final : private Sleeper {
 public:
  /// A loop runs none of the handlers inside these calls. All but `run_soon` are made under the engine's lock.
  class Loop {
   public:
    /// Has a handler call `run`.
    virtual void run_soon() noexcept = 0;
    /// The same, once the engine's descriptor is readable or `cancel_wait` is called.
    virtual void run_when_readable() noexcept = 0;
    virtual void cancel_wait() noexcept = 0;
    /// Has a handler call `on_alarm` at `due`, in place of any earlier alarm that has not gone off.
    virtual void set_alarm(Instant due) noexcept = 0;
    virtual void cancel_alarm() noexcept = 0;

   protected:
    ~Loop() = default;
  };

  Pump(Engine& engine, Loop& loop) noexcept : engine_(engine), loop_(loop) {}

  // These take the engine's lock.

  void run();
  void on_alarm() noexcept;

  /// Under the engine's lock: it has stopped. From now on, nothing is asked of the loop.
  void stop() noexcept { has_stopped_ = true; }

 private:
  void sleep(const std::shared_ptr<PostQueue>& inbox, Instant until) noexcept override;
  void idle() noexcept override;
  void wake() noexcept override;

  Engine& engine_;
  Loop& loop_;
  std::optional<Instant> alarm_;
  bool is_idle_ = false;
  bool has_stopped_ = false;
};

}  // namespace tutti::runtime
