#include "engine/blocking_driver.hpp"

#include <algorithm>

namespace tutti::engine {

BlockingDriver::BlockingDriver(std::vector<std::shared_ptr<Engine>> engines) {
  for (std::shared_ptr<Engine>& engine : engines) seats_.emplace_back(*this, std::move(engine));
}

BlockingDriver::~BlockingDriver() {
  for (Seat& seat : seats_) {
    const Engine::Lock lock(*seat.engine);
    seat.unlink();
  }
}

void BlockingDriver::Seat::sleep(const std::shared_ptr<Inbox>& watched, Instant deadline) noexcept {
  inbox = watched;
  descriptor = watched ? watched->descriptor() : -1;
  until = deadline;
}

void BlockingDriver::Seat::idle() noexcept {
  sleep(nullptr, never);
  has_stopped = engine->is_stopped();
}

bool BlockingDriver::drive() {
  bool may_pause = true;
  for (Seat& seat : seats_) may_pause &= !seat.engine->drive(seat);
  return may_pause;
}

void BlockingDriver::ring() noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_rung_, true) && doorbell_) doorbell_->ring();
}

void BlockingDriver::sleep() {
  std::vector<pollfd> watched;
  Instant until = never;
  for (const Seat& seat : seats_) {
    until = std::min(until, seat.until);
    if (seat.inbox) watched.push_back({.fd = seat.descriptor, .events = POLLIN, .revents = 0});
  }
  std::unique_lock lock(mutex_);
  if (!is_rung_) {
    try {
      watched.push_back({.fd = (doorbell_ ? *doorbell_ : doorbell_.emplace()).fd(), .events = POLLIN, .revents = 0});
    } catch (const Error&) {
      until = std::min(until, Clock::now() + std::chrono::milliseconds(1));  // Out of descriptors: poll instead.
    }
    lock.unlock();
    poll_until(watched, until);
    lock.lock();
  }
  if (std::exchange(is_rung_, false) && doorbell_) std::ignore = doorbell_->silence();
}

void BlockingDriver::notify(const std::shared_ptr<Failure>& /*failure*/) noexcept {
  ring();
  is_notified_.store(true, std::memory_order_release);
}

void BlockingDriver::run_until_done(detail::Completion& awaited) {
  if (!awaited.subscribe(*this)) return;
  for (const Seat& seat : seats_) ++seat.engine->blocked_waits;
  while (!awaited.is_done()) {
    if (drive() && !awaited.is_done()) sleep();
  }
  for (const Seat& seat : seats_) --seat.engine->blocked_waits;
  while (!is_notified_.load(std::memory_order_acquire)) std::this_thread::yield();
}

void BlockingDriver::run_until_stopped() {
  while (true) {
    if (!drive()) continue;
    if (std::ranges::all_of(seats_, &Seat::has_stopped)) return;
    sleep();
  }
}

}  // namespace tutti::engine
