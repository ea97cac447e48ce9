#pragma once

#include <sys/types.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

namespace tutti::pytorch {

/// The threads that complete futures. A future's callbacks may block, even on a later future, so a further thread joins
/// in whenever tasks have waited a moment for the busy ones. A thread that has been idle for a while ends.
class CallbackThreads {
 public:
  /// This process's. A forked child gets its own.
  static CallbackThreads& instance();

  /// Announces a task that `run` will be given later.
  void expect();
  void run(std::function<void()> task);
  /// Waits until every task that was announced has run and been destroyed, or until `limit` has passed.
  void drain(std::chrono::seconds limit);

 private:
  explicit CallbackThreads(pid_t process) noexcept : process_(process) {}

  void find_thread();
  bool await_task(std::unique_lock<std::mutex>& lock);
  void serve();

  const pid_t process_;
  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable is_drained_;
  std::deque<std::function<void()>> tasks_;
  std::size_t unfinished_ = 0;
  std::size_t free_threads_ = 0;  // Those that are not running a task.
  std::size_t threads_ = 0;
  std::chrono::steady_clock::time_point last_start_;
};

}  // namespace tutti::pytorch
