#pragma once

#include <mutex>
#include <optional>
#include <thread>

#include "base/fork.hpp"
#include "store/waiting_calls.hpp"

namespace tutti::stores {

/// Carries out a store's requests in order, on a thread that exists only while there are some. A forked child may use
/// its copy if no request was pending, and may destroy it in any case.
class Worker final : public detail::Loop::Client, public std::enable_shared_from_this<Worker> {
 public:
  /// `loop` runs the calls' handlers, and shuts the worker down before it goes.
  static std::shared_ptr<Worker> create(std::shared_ptr<detail::Loop> loop);

  explicit Worker(std::shared_ptr<detail::Loop> loop) : loop_(std::move(loop)) { watch_forks(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { shut_down(); }

  detail::Handle start(StoreRequest request);

  /// Aborts every request, now and later, and returns when the thread has ended.
  void shut_down() noexcept override;
  /// Whether only the loop holds the worker. Its thread holds it too, while that runs.
  [[nodiscard]] bool is_finished() const noexcept override { return weak_from_this().use_count() == 1; }

 private:
  void run(Wakeups& wakeups) noexcept;
  /// Moves the new calls to `calls`. Returns false, and marks the thread as ended, if there is no work at all.
  bool take_calls(WaitingCalls::Calls& calls, bool has_waiting_calls);
  void watch_forks();
  void forget_parent() noexcept;

  const std::shared_ptr<detail::Loop> loop_;

  std::mutex mutex_;
  WaitingCalls::Calls fresh_;
  std::shared_ptr<Wakeups> wakeups_;  // Null unless the thread is running.
  std::thread thread_;
  bool is_closed_ = false;

  std::atomic<int> pending_ = 0;  // While this is above 0, the thread may hold locks of the backend's.
  bool is_inherited_ = false;     // This process was forked from the one that `loop_` belongs to.
  bool is_torn_ = false;          // This process was forked while a call was pending.
  bool is_watching_forks_ = false;
  std::optional<ForkHandler> on_fork_;
};

}  // namespace tutti::stores
