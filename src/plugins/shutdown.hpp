#pragma once

#include <atomic>
#include <chrono>
#include <mutex>
#include <shared_mutex>

namespace tutti::plugin {

/// Keeps the threads that nobody joins out of a library that is shutting down.
class Shutdown {
 public:
  /// The one of this plug-in, which outlives its threads.
  static Shutdown& instance() {
    static auto* const shutdown = new Shutdown();
    return *shutdown;
  }

  /// Holds the shutdown off while the result owns its lock, which it does not once the shutdown has begun.
  [[nodiscard]] std::shared_lock<std::shared_timed_mutex> hold_off() {
    std::shared_lock lock(mutex_);
    if (has_begun_) lock.unlock();
    return lock;
  }

  [[nodiscard]] bool has_begun() const noexcept { return has_begun_; }

  /// Waits a while for the threads in the library to leave, which one that waits for a frozen peer may never do.
  void begin() {
    has_begun_ = true;
    const std::unique_lock lock(mutex_, std::chrono::seconds(2));
  }

 private:
  std::shared_timed_mutex mutex_;
  std::atomic<bool> has_begun_ = false;
};

}  // namespace tutti::plugin
