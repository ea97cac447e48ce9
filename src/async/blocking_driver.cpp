#include "async/blocking_driver.hpp"

#include <algorithm>
#include <thread>

#include "base/assert.hpp"

namespace tutti::runtime {
namespace {

/// A process that is out of descriptors cannot make the one that wakes this thread.
constexpr Duration poll_interval_without_doorbell = std::chrono::milliseconds(1);

}  // namespace

BlockingDriver::BlockingDriver(const EnginePtr& engine, std::span<const EnginePtr> others)
    : time_(engine ? engine->time() : TimeSource()) {
  for (const EnginePtr& other : others) entries_.emplace_back(*this, other);
  if (engine) entries_.emplace_back(*this, engine);
  watched_.reserve(entries_.size() + 1);
}

BlockingDriver::~BlockingDriver() {
  if (awaited_ != nullptr) {
    for (const EngineEntry& entry : entries_) --entry.engine->blocked_waits;
    // Whoever finishes it is not done with this object until it says so.
    const bool is_due = !awaited_->unsubscribe(*this);
    while (is_due && !is_notified_.load(std::memory_order_acquire)) std::this_thread::yield();
  }
  for (EngineEntry& entry : entries_) entry.engine->forget(entry);
}

void BlockingDriver::EngineEntry::sleep(const std::shared_ptr<PostQueue>& watched, Instant deadline) noexcept {
  queue = watched;
  descriptor = watched ? watched->poll_fd() : -1;
  until = deadline;
}

void BlockingDriver::EngineEntry::idle(bool is_stopped) noexcept {
  sleep(nullptr, never);
  has_stopped = is_stopped;
}

bool BlockingDriver::drive() {
  bool may_pause = true;
  for (EngineEntry& entry : entries_) may_pause &= !entry.engine->drive(entry);
  return may_pause;
}

void BlockingDriver::ring() noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_rung_, true) && doorbell_) doorbell_->ring();
}

void BlockingDriver::sleep(Instant deadline) noexcept {
  const auto watch = [this](int fd) { watched_.push_back({.fd = fd, .events = POLLIN, .revents = 0}); };
  watched_.clear();
  Instant until = deadline;
  for (const EngineEntry& entry : entries_) {
    until = std::min(until, entry.until);
    if (entry.queue) watch(entry.descriptor);
  }
  std::unique_lock lock(mutex_);
  if (!is_rung_) {
    try {
      watch((doorbell_ ? *doorbell_ : doorbell_.emplace()).fd());
    } catch (const std::exception&) {
      until = std::min(until, time_.now() + poll_interval_without_doorbell);
    }
    lock.unlock();
    time_.sleep(watched_, until);
    lock.lock();
  }
  if (std::exchange(is_rung_, false) && doorbell_) std::ignore = doorbell_->drain();
}

void BlockingDriver::notify(const std::shared_ptr<Failure>& /*failure*/) noexcept {
  ring();
  is_notified_.store(true, std::memory_order_release);
}

void BlockingDriver::run_until_done(detail::Completion& awaited, Instant deadline) {
  TUTTI_ASSERT(awaited_ == nullptr);
  if (!awaited.subscribe(*this)) return;
  awaited_ = &awaited;
  for (const EngineEntry& entry : entries_) ++entry.engine->blocked_waits;
  while (!awaited.is_done()) {
    const bool may_pause = drive();
    if (deadline != never && time_.now() >= deadline) return;
    if (may_pause && !awaited.is_done()) sleep(deadline);
  }
}

void BlockingDriver::run_until_stopped() {
  while (true) {
    if (!drive()) continue;
    if (std::ranges::all_of(entries_, &EngineEntry::has_stopped)) return;
    sleep(never);
  }
}

void drive_until_stopped(const std::shared_ptr<ProgressEngine>& engine) noexcept {
  retry_while_out_of_memory([&] { BlockingDriver(engine).run_until_stopped(); });
}

}  // namespace tutti::runtime
