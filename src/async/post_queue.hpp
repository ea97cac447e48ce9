#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/shortage.hpp"

namespace tutti::runtime {

/// How Tutti's background threads reach the engine. They never wait long for its lock, so it can wait for them.
class PostQueue {
 public:
  using Letter = std::function<void()>;

  /// A copy of `letter` runs at the engine's next turn, under its lock.
  template <class Function>
  void post(const Function& letter) noexcept {
    retry_while_out_of_memory([&] {
      const std::lock_guard lock(mutex_);
      letters_.emplace_back(letter);
      announce();
    });
  }

  /// Says, with no need of memory, that a background thread has lost something for want of it.
  void post_out_of_memory() noexcept {
    const std::lock_guard lock(mutex_);
    is_out_of_memory_ = true;
    announce();
  }
  [[nodiscard]] bool is_out_of_memory() const noexcept { return is_out_of_memory_; }

  [[nodiscard]] bool has_mail() const noexcept { return has_mail_.load(std::memory_order_relaxed); }

  std::vector<Letter> take() {
    const std::lock_guard lock(mutex_);
    has_mail_.store(false, std::memory_order_relaxed);
    return std::exchange(letters_, {});
  }

  /// Peers on this host ring it too.
  [[nodiscard]] const Doorbell& doorbell() const noexcept { return doorbell_; }

  // Under the engine's lock.

  /// The one descriptor that the engine sleeps on.
  [[nodiscard]] int descriptor() const noexcept { return wider_ ? wider_.get() : doorbell_.fd(); }
  /// Replaces it with one that is readable for the doorbell and for more.
  void widen(Descriptor wider) noexcept { wider_ = std::move(wider); }

 private:
  void announce() noexcept {
    has_mail_.store(true, std::memory_order_relaxed);
    doorbell_.ring();
  }

  Doorbell doorbell_;
  Descriptor wider_;
  std::mutex mutex_;
  std::vector<Letter> letters_;
  std::atomic<bool> has_mail_ = false;
  std::atomic<bool> is_out_of_memory_ = false;
};

}  // namespace tutti::runtime
