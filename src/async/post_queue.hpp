#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/shortage.hpp"

namespace tutti::runtime {

/// How Tutti's background threads hand work to a world. They need not take its lock, so the world can wait for them.
class PostQueue {
 public:
  using Callback = std::function<void()>;

  /// Has a copy of `callback` run in the next progress pass, under the world's lock. Returns how many are waiting.
  template <class Function>
  std::size_t post(const Function& callback) noexcept {
    std::size_t waiting = 0;
    retry_while_out_of_memory([&] {
      const std::lock_guard lock(mutex_);
      callbacks_.emplace_back(callback);
      waiting = callbacks_.size();
      announce();
    });
    return waiting;
  }

  /// Says, with no need of memory, that a background thread has lost something for want of it.
  void post_out_of_memory() noexcept {
    const std::lock_guard lock(mutex_);
    is_out_of_memory_ = true;
    announce();
  }
  [[nodiscard]] bool is_out_of_memory() const noexcept { return is_out_of_memory_; }

  [[nodiscard]] bool has_work() const noexcept { return has_work_.load(std::memory_order_relaxed); }

  std::vector<Callback> take() {
    const std::lock_guard lock(mutex_);
    has_work_.store(false, std::memory_order_relaxed);
    return std::exchange(callbacks_, {});
  }

  /// The doorbell that `post` rings. Peers on this host ring it too.
  [[nodiscard]] const Doorbell& doorbell() const noexcept { return doorbell_; }

  /// The one descriptor that the world sleeps on. Needs the world's lock.
  [[nodiscard]] int poll_fd() const noexcept { return poll_fd_ ? poll_fd_.get() : doorbell_.fd(); }
  /// Replaces `poll_fd` with a descriptor that is readable for the doorbell and for more. Needs the world's lock.
  void set_poll_fd(Descriptor descriptor) noexcept { poll_fd_ = std::move(descriptor); }

 private:
  void announce() noexcept {
    has_work_.store(true, std::memory_order_relaxed);
    doorbell_.ring();
  }

  Doorbell doorbell_;
  Descriptor poll_fd_;
  std::mutex mutex_;
  std::vector<Callback> callbacks_;
  std::atomic<bool> has_work_ = false;
  std::atomic<bool> is_out_of_memory_ = false;
};

}  // namespace tutti::runtime
