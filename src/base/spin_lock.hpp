#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace tutti {

/// A mutex that is seldom contended and never held for long. A waiter polls, and unlocking is one plain store,
/// since `std::mutex` takes a tenth of a short call.
class SpinLock {
 public:
  void lock() noexcept {
    if (is_held_.exchange(true, std::memory_order_acquire)) [[unlikely]] {
      wait(std::chrono::steady_clock::time_point::max());
    }
  }

  /// Takes the lock, or gives up after about `limit`.
  bool try_lock_for(std::chrono::nanoseconds limit) noexcept { return wait(std::chrono::steady_clock::now() + limit); }

  void unlock() noexcept { is_held_.store(false, std::memory_order_release); }

  /// Whether a thread is waiting. The holder should then unlock soon, and `give_way` before it locks again.
  [[nodiscard]] bool is_wanted() const noexcept { return waiters_.load(std::memory_order_relaxed) > 0; }

  /// Returns once a waiter has taken the lock, or none is left.
  void give_way() const noexcept {
    for (int tries = 0; is_wanted() && !is_held_.load(std::memory_order_relaxed); ++tries) back_off(tries);
  }

 private:
  static void back_off(int tries) noexcept {
    constexpr int yields = 200;
    tries < yields ? std::this_thread::yield() : std::this_thread::sleep_for(std::chrono::microseconds(50));
  }

  [[gnu::noinline]] bool wait(std::chrono::steady_clock::time_point until) noexcept {
    waiters_.fetch_add(1, std::memory_order_relaxed);
    bool has_it = false;
    for (int tries = 0; std::chrono::steady_clock::now() < until; ++tries) {
      has_it = !is_held_.load(std::memory_order_relaxed) && !is_held_.exchange(true, std::memory_order_acquire);
      if (has_it) break;
      back_off(tries);
    }
    waiters_.fetch_sub(1, std::memory_order_relaxed);
    return has_it;
  }

  std::atomic<bool> is_held_ = false;
  std::atomic<int> waiters_ = 0;
};

}  // namespace tutti
