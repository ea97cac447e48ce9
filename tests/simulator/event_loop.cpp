#include "simulator/event_loop.hpp"

#include "base/assert.hpp"

namespace tutti::simulator {

bool LoopStandIn::is_run_due() const {
  return chain_ == Chain::posted || (chain_ == Chain::awaits_descriptor && cluster_.is_readable(rank_));
}

void LoopStandIn::run_ready_handlers() {
  if (is_alarm_due()) {
    alarm_.reset();
    pump_.on_alarm();
  }
  if (is_run_due()) {
    chain_ = Chain::none;
    pump_.run();
  }
  if (chain_ == Chain::none && !alarm_) alive_.reset();
}

void LoopStandIn::stop() noexcept {
  pump_.stop();
  cancel_wait();
  cancel_alarm();
}

void LoopStandIn::add_handler(Chain chain) noexcept {
  TUTTI_ASSERT(chain_ == Chain::none);  // A second chain would never end.
  chain_ = chain;
  if (!alive_) alive_ = engine_.shared_from_this();
}

void LoopStandIn::cancel_wait() noexcept {
  if (chain_ == Chain::awaits_descriptor) chain_ = Chain::posted;
}

void LoopStandIn::set_alarm(Instant due) noexcept {
  alarm_ = due;
  if (due != never && std::exchange(last_alarm_, due) != due) cluster_.signal_at(rank_, due);
}

}  // namespace tutti::simulator
