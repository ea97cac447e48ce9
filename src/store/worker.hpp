#pragma once

#include <tutti/detail/asio.hpp>
#include <tutti/detail/completion.hpp>
#include <tutti/store_backend.hpp>

#include <list>
#include <mutex>
#include <thread>

#include "base/descriptor.hpp"

namespace tutti::stores {

/// One try at a chore.
struct Attempt {
  Patience patience;
  bool was_signalled;  ///< The server has answered the `signal` of the last try.
  /// A try that fails may leave here a socket on which the server will say when to try again. Otherwise it is polled.
  Descriptor signal{};
};

/// One call of a `Store`. Its functions run on the worker's thread, and are destroyed before the call finishes.
struct Chore {
  std::string name;  ///< For messages.
  Duration timeout;
  bool can_be_withdrawn = false;
  /// Returns false if it must wait for something.
  std::function<bool(Attempt&)> attempt;
  /// Says what a chore that has timed out was waiting for.
  std::function<std::string(const Patience&)> obstacle{};
};

/// Carries out a store's chores in order, on a thread that exists only while there are some.
class Worker {
 public:
  /// The executor's context keeps it for as long as it is in use, and closes it before going.
  static std::shared_ptr<Worker> create(const asio::any_io_executor& executor);

  explicit Worker(const asio::any_io_executor& executor);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker() { close(); }

  detail::Handle start(Chore chore);
  [[nodiscard]] bool is_idle() const;
  /// Aborts every chore, now and later, and returns when the thread has ended.
  void close() noexcept;

 private:
  class Call;
  struct Bells {
    Doorbell news;
    Doorbell closing;
  };
  using Calls = std::list<Call*>;

  [[nodiscard]] bool is_closed() const;
  void run(const Bells& bells) noexcept;
  /// Returns false, and marks the thread as ended, if nothing is left to do.
  bool take_calls(Calls& calls);

  const std::shared_ptr<engine::Engine> engine_;

  mutable std::mutex mutex_;
  Calls fresh_;
  std::shared_ptr<const Bells> bells_;  // Null unless the thread is running.
  std::thread thread_;
  bool is_closed_ = false;
};

}  // namespace tutti::stores
