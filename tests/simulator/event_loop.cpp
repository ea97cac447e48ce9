#include "simulator/event_loop.hpp"

#include "base/assert.hpp"

namespace tutti::simulator {

class LoopStandIn::WatchStandIn final : public Watch {
 public:
  WatchStandIn(LoopStandIn& loop, int descriptor) noexcept : loop_(loop), descriptor_(descriptor) {}
  WatchStandIn(const WatchStandIn&) = delete;
  WatchStandIn& operator=(const WatchStandIn&) = delete;
  ~WatchStandIn() override { WatchStandIn::cancel(); }

  void wait_readable(const HandlerPtr& handler) override { loop_.add_handler(handler, /*awaits_descriptor=*/true); }
  void cancel() noexcept override { loop_.awaits_descriptor_ = false; }

 private:
  LoopStandIn& loop_;
  Descriptor descriptor_;
};

class LoopStandIn::TimerStandIn final : public Timer {
 public:
  explicit TimerStandIn(LoopStandIn& loop) noexcept : loop_(loop) {}
  TimerStandIn(const TimerStandIn&) = delete;
  TimerStandIn& operator=(const TimerStandIn&) = delete;
  ~TimerStandIn() override { TimerStandIn::cancel(); }

  void wait_until(Instant due, const HandlerPtr& handler) override {
    loop_.on_alarm_ = handler;
    if (std::exchange(loop_.alarm_, due) != due && due != never) loop_.cluster_.signal_at(loop_.rank_, due);
  }
  void cancel() noexcept override { loop_.on_alarm_.reset(); }

 private:
  LoopStandIn& loop_;
};

std::unique_ptr<detail::Loop::Watch> LoopStandIn::watch(int descriptor) {
  return std::make_unique<WatchStandIn>(*this, descriptor);
}

std::unique_ptr<detail::Loop::Timer> LoopStandIn::make_timer() { return std::make_unique<TimerStandIn>(*this); }

void LoopStandIn::post(const HandlerPtr& handler) {
  if (driver_ == nullptr) driver_ = handler.get();
  handler.get() == driver_ ? add_handler(handler, /*awaits_descriptor=*/false) : others_.push_back(handler);
}

void LoopStandIn::run_ready_handlers() {
  for (const HandlerPtr& other : std::exchange(others_, {})) other->run();
  if (is_alarm_due()) std::exchange(on_alarm_, nullptr)->run();
  if (is_handler_due()) std::exchange(handler_, nullptr)->run();
}

void LoopStandIn::drop_handlers() noexcept {
  on_alarm_.reset();
  handler_.reset();
  others_.clear();
}

void LoopStandIn::add_handler(const HandlerPtr& handler, bool awaits_descriptor) noexcept {
  TUTTI_ASSERT(!handler_);  // A second chain of handlers would never end.
  handler_ = handler;
  awaits_descriptor_ = awaits_descriptor;
}

}  // namespace tutti::simulator
