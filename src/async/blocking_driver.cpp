#include "async/blocking_driver.hpp"

#include <algorithm>

#include "base/assert.hpp"

namespace tutti::runtime {
namespace {

/// A process that is out of descriptors cannot make the one that wakes this thread.
constexpr Duration poll_interval_without_doorbell = std::chrono::milliseconds(1);

}  // namespace

BlockingDriver::BlockingDriver(const std::shared_ptr<Engine>& engine, std::span<const std::shared_ptr<Engine>> others) {
  for (const std::shared_ptr<Engine>& other : others) seats_.emplace_back(*this, other);
  if (engine) seats_.emplace_back(*this, engine);
  watched_.reserve(seats_.size() + 1);
}

BlockingDriver::~BlockingDriver() {
  if (awaited_ != nullptr) {
    for (const Seat& seat : seats_) --seat.engine->blocked_waits;
    // Whoever finishes it is not done with this object until it says so.
    const bool is_due = !awaited_->unsubscribe(*this);
    while (is_due && !is_notified_.load(std::memory_order_acquire)) std::this_thread::yield();
  }
  for (Seat& seat : seats_) {
    const Engine::Lock lock(*seat.engine);
    seat.unlink();
  }
}

void BlockingDriver::Seat::sleep(const std::shared_ptr<PostQueue>& watched, Instant deadline) noexcept {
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

void BlockingDriver::sleep() noexcept {
  const TimeSource time = seats_.empty() ? TimeSource() : seats_.back().engine->time();
  const auto watch = [this](int fd) { watched_.push_back({.fd = fd, .events = POLLIN, .revents = 0}); };
  watched_.clear();
  Instant until = never;
  for (const Seat& seat : seats_) {
    until = std::min(until, seat.until);
    if (seat.inbox) watch(seat.descriptor);
  }
  std::unique_lock lock(mutex_);
  if (!is_rung_) {
    try {
      watch((doorbell_ ? *doorbell_ : doorbell_.emplace()).fd());
    } catch (const std::exception&) {
      until = std::min(until, time.now() + poll_interval_without_doorbell);
    }
    lock.unlock();
    time.sleep(watched_, until);
    lock.lock();
  }
  if (std::exchange(is_rung_, false) && doorbell_) std::ignore = doorbell_->drain();
}

void BlockingDriver::notify(const std::shared_ptr<Failure>& /*failure*/) noexcept {
  ring();
  is_notified_.store(true, std::memory_order_release);
}

void BlockingDriver::run_until_done(detail::Completion& awaited) {
  TUTTI_ASSERT(awaited_ == nullptr);
  if (!awaited.subscribe(*this)) return;
  awaited_ = &awaited;
  for (const Seat& seat : seats_) ++seat.engine->blocked_waits;
  while (!awaited.is_done()) {
    if (drive() && !awaited.is_done()) sleep();
  }
}

void BlockingDriver::run_until_stopped() {
  while (true) {
    if (!drive()) continue;
    if (std::ranges::all_of(seats_, &Seat::has_stopped)) return;
    sleep();
  }
}

}  // namespace tutti::runtime
