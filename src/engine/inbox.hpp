#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"

namespace tutti::engine {

/// How Tutti's background threads reach the engine. They never wait long for its lock, so it can wait for them.
class Inbox {
 public:
  using Letter = std::function<void()>;

  /// `letter` runs at the engine's next turn, under its lock.
  void post(Letter letter) {
    const std::lock_guard lock(mutex_);
    letters_.push_back(std::move(letter));
    has_mail_.store(true, std::memory_order_relaxed);
    doorbell_.ring();
  }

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
  Doorbell doorbell_;
  Descriptor wider_;
  std::mutex mutex_;
  std::vector<Letter> letters_;
  std::atomic<bool> has_mail_ = false;
};

}  // namespace tutti::engine
