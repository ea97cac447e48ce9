#include <tutti/detail/completion.hpp>

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "async/blocking_driver.hpp"
#include "async/failure.hpp"
#include "base/assert.hpp"
#include "base/raise.hpp"

namespace tutti::detail {
namespace {

Instant now_of(const std::shared_ptr<runtime::ProgressEngine>& engine) noexcept {
  return engine ? engine->time().now() : Clock::now();
}

}  // namespace

/// Locks the list of waiters. Returns false, and takes no lock, if the completion is done.
bool Completion::lock() noexcept {
  if (is_done()) return false;
  for (State seen = State::pending; !state_.compare_exchange_weak(seen, State::locked, std::memory_order_acquire);
       seen = State::pending) {
    if (seen == State::done) return false;
    std::this_thread::yield();
  }
  return true;
}

bool Completion::subscribe(Waiter& waiter) noexcept {
  if (!lock()) return false;
  waiter.next_ = std::exchange(waiters_, &waiter);
  waiter.link_ = &waiters_;
  if (waiter.next_ != nullptr) waiter.next_->link_ = &waiter.next_;
  unlock();
  return true;
}

bool Completion::unsubscribe(Waiter& waiter) noexcept {
  if (!lock()) return false;
  const bool was_waiting = waiter.link_ != nullptr;
  if (was_waiting) {
    if (waiter.next_ != nullptr) waiter.next_->link_ = waiter.link_;
    *std::exchange(waiter.link_, nullptr) = waiter.next_;
  }
  unlock();
  return was_waiting;
}

void Completion::publish(const std::shared_ptr<runtime::Failure>& failure) noexcept {
  TUTTI_ASSERT(!is_done());
  if (failure) failure_ = failure;
  lock();
  Waiter* oldest = nullptr;
  while (waiters_ != nullptr) oldest = std::exchange(waiters_, std::exchange(waiters_->next_, oldest));
  const bool is_orphaned = is_orphaned_;
  state_.store(State::done, std::memory_order_release);
  while (oldest != nullptr) std::exchange(oldest, oldest->next_)->notify(failure);
  if (is_orphaned) delete this;
}

void Completion::release() noexcept {
  // The only holder cannot race with a copy, and so needs no atomic update.
  if (handles_.load(std::memory_order_acquire) != 1 && handles_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
  if (!is_done()) {
    if (is_inherited()) return;
    if (borrows_ && !is_detached_.load(std::memory_order_relaxed)) abandon();
    if (lock()) {
      is_orphaned_ = true;
      return unlock();
    }
  }
  delete this;
}

void Completion::depend_on(const Completion& other) {
  if (other.is_done()) return;
  borrows_ |= other.borrows_;
  if (other.process_ != 0 && !is_inherited()) process_ = other.process_;
  if (other.engine_ == engine_ && other.other_engines_.empty()) return;
  const auto add = [this](const std::shared_ptr<runtime::ProgressEngine>& engine) {
    if (engine && engine != engine_ && std::ranges::count(other_engines_, engine) == 0) {
      other_engines_.push_back(engine);
    }
  };
  add(other.engine_);
  std::ranges::for_each(other.other_engines_, add);
}

std::exception_ptr Completion::report_failure() const noexcept {
  if (!failure_) return nullptr;
  failure_->is_reported = true;
  return std::make_exception_ptr(failure_->error);
}

Handle Completion::order_on_stream(Stream /*stream*/) { return {}; }

Handle order_on(const Handle& work, Stream stream) {
  Handle ordered = work ? work->order_on_stream(stream) : Handle();
  return ordered ? ordered : work;
}

Loop* Completion::loop() const noexcept { return engine_ ? &engine_->loop() : nullptr; }

int Completion::this_process() noexcept { return ::getpid(); }

bool Completion::is_inherited() const noexcept {
  return (engine_ && engine_->is_inherited()) || (process_ != 0 && process_ != this_process());
}

void Completion::require_started() const {
  if (is_staged()) reject("this call is in a batch that has not been submitted");
  if (!is_done() && is_inherited()) runtime::reject_inherited();
}

bool Completion::poll() {
  if (is_done()) return true;
  if (is_inherited()) runtime::reject_inherited();
  for (const std::shared_ptr<runtime::ProgressEngine>& engine : other_engines_) engine->poll();
  if (engine_) engine_->poll();
  return is_done();
}

bool Completion::spin() {
  const bool may_be_stuck = is_staged_.load(std::memory_order_relaxed) || process_ != 0 || engine_->is_inherited();
  if (may_be_stuck) [[unlikely]] {
    require_started();
  }
  if (runtime::time_slice::is_over_at_await()) return false;
  return is_done() || (engine_ && engine_->spin(*this));
}

void Completion::wake_drivers(const Loop* running_loop) noexcept {
  if (is_done()) return;
  for (const std::shared_ptr<runtime::ProgressEngine>& engine : other_engines_) engine->wake_driver(running_loop);
  if (engine_) engine_->wake_driver(running_loop);
}

void Completion::wait() {
  if (is_done()) return;
  require_started();
  wait_until(never);
}

bool Completion::wait_for(std::chrono::duration<double> limit) {
  if (is_done()) return true;
  require_started();
  constexpr std::chrono::years as_good_as_never(100);
  if (limit.count() > 0) {
    return wait_until(limit < as_good_as_never ? now_of(engine_) + std::chrono::ceil<Duration>(limit) : never);
  }
  return poll();
}

bool Completion::wait_until(Instant deadline) {
  if (engine_ && engine_->spin(*this)) return true;
  do {
    try {
      runtime::BlockingDriver(engine_, other_engines_).run_until_done(*this, deadline);
      break;
    } catch (const std::bad_alloc&) {
      std::this_thread::yield();  // Sleeping needs memory, and polling does not.
    }
  } while (!poll() && now_of(engine_) < deadline);
  return is_done();
}

}  // namespace tutti::detail
