#pragma once

#include <condition_variable>
#include <map>

#include "backend/nccl/comm.hpp"

namespace tutti::nccl {

/// The thread that keeps the deadlines of a device's launches, stops the kernels of communicators that have failed, and
/// frees communicators. It needs neither an event loop nor CUDA, since a thread that waits for a kernel can hold up
/// both.
class Watchdog {
 public:
  /// A launch that has not ended. If it outlives its deadline, its communicator fails.
  using Watch = std::shared_ptr<void>;

  Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  /// Every communicator must have been released.
  ~Watchdog();

  std::shared_ptr<Comm> make_comm(int rank, int size, int device);
  [[nodiscard]] Watch watch(const Comm& comm, Instant deadline);
  /// Frees `comm`, which has no watch left, and then runs `then` on this thread.
  void release(const Comm& comm, std::function<void()> then);

 private:
  struct Entry {
    std::shared_ptr<Comm> comm;
    std::int64_t launches = 0;
    bool is_overdue = false;
    std::function<void()> on_freed{};  // Set once it is released.
  };

  void wake_by(Instant time) noexcept;
  void run();
  bool attend(Entry& entry, std::unique_lock<std::mutex>& lock);

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<const Comm*, Entry> entries_;  // Only the watchdog's thread erases one.
  std::multimap<Instant, Entry*> deadlines_;
  Instant wakes_at_ = never;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::nccl
