#include "engine/pump.hpp"

#include "base/assert.hpp"

namespace tutti::runtime {

void Pump::run() {
  if (engine_.drive(*this)) loop_.run_soon();
}

void Pump::on_alarm() noexcept {
  const Engine::Lock lock(engine_);
  alarm_.reset();
  engine_.disturb();
}

void Pump::sleep(const std::shared_ptr<PostQueue>& /*inbox*/, Instant until) noexcept {
  TUTTI_ASSERT(!has_stopped_);
  is_idle_ = false;
  loop_.run_when_readable();
  if (std::exchange(alarm_, until) != until) loop_.set_alarm(until);
}

void Pump::idle() noexcept {
  is_idle_ = true;
  alarm_.reset();
  if (!has_stopped_) loop_.cancel_alarm();
}

void Pump::wake() noexcept {
  if (has_stopped_) return;
  is_idle_ ? loop_.run_soon() : loop_.cancel_wait();
}

}  // namespace tutti::runtime
