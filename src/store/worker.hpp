#pragma once

#include <tutti/detail/asio.hpp>
#include <tutti/detail/completion.hpp>
#include <tutti/store_backend.hpp>

#include <atomic>
#include <list>
#include <mutex>
#include <optional>
#include <thread>

#include "base/descriptor.hpp"
#include "base/fork.hpp"

namespace tutti::stores {

/// One try at a chore.
struct Attempt {
  Deadline patience;
  bool was_signalled;  ///< The server has answered the `signal` of the last try.
  /// A try that fails may leave here a socket on which the server will say when to try again. Otherwise it is polled.
  Descriptor signal{};
};

/// One call of a `Store`. Its functions run on the worker's thread, and are destroyed before the call finishes.
struct StoreRequest {
  std::string name;  ///< For messages.
  Duration timeout;
  bool can_be_withdrawn = false;
  /// Returns false if it must wait for something.
  std::function<bool(Attempt&)> attempt;
  /// Says what a chore that has timed out was waiting for.
  std::function<std::string(const Deadline&)> obstacle{};
  bool owns_server = false;  ///< The server cannot have gone, so `peer_lost` means that it is short of something.
};

/// Carries out a store's chores in order, on a thread that exists only while there are some. A forked child may use
/// its copy if no chore was pending, and may destroy it in any case.
class Worker {
 public:
  /// The executor's context keeps it for as long as it is in use, and closes it before going.
  static std::shared_ptr<Worker> create(const asio::any_io_executor& executor);

  explicit Worker(const asio::any_io_executor& executor);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { close(); }

  detail::Handle start(StoreRequest chore);
  [[nodiscard]] bool is_idle() const;
  /// Aborts every chore, now and later, and returns when the thread has ended.
  void close() noexcept;

 private:
  class Call;
  struct Wakeups {
    Doorbell news;
    Doorbell closing;
  };
  using Calls = std::list<Call*>;

  [[nodiscard]] bool is_closed() const;
  void run(const Wakeups& bells) noexcept;
  /// Returns false, and marks the thread as ended, if nothing is left to do.
  bool take_calls(Calls& calls);
  void watch_forks();
  void forget_parent() noexcept;

  const std::shared_ptr<runtime::Engine> engine_;

  mutable std::mutex mutex_;
  Calls fresh_;
  std::shared_ptr<const Wakeups> bells_;  // Null unless the thread is running.
  std::thread thread_;
  bool is_closed_ = false;

  std::atomic<int> pending_ = 0;  // While it is above 0, the thread may hold locks of the backend's.
  bool is_inherited_ = false;     // This process was forked from the one that `engine_` belongs to.
  bool is_torn_ = false;          // It was forked while a call was pending.
  bool is_watching_forks_ = false;
  std::optional<ForkHandler> on_fork_;
};

}  // namespace tutti::stores
