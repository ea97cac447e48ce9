#pragma once

#include <exception>
#include <utility>

#include "net.hpp"

namespace inference {

/// A condition variable for one waiting coroutine. A notification is lost unless that is waiting.
class Condition {
 public:
  explicit Condition(const asio::any_io_executor& executor) : timer_(executor) {}

  /// Finishes at `notify`, at the deadline, or when the coroutine is cancelled. It does not throw.
  asio::awaitable<void> wait(Clock::time_point deadline = never) {
    ErrorCode cut_short;
    timer_.expires_at(deadline);
    co_await timer_.async_wait(into(cut_short));
  }

  void notify() { timer_.cancel(); }

 private:
  asio::steady_timer timer_;
};

/// Coroutines that run beside their owner, which joins them before it goes. An exception that one of them lets out
/// ends the loop's `run()`.
class Tasks {
 public:
  explicit Tasks(const asio::any_io_executor& executor) : executor_(executor), finished_(executor) {}

  void spawn(asio::awaitable<void> coroutine) {
    ++running_;
    asio::co_spawn(executor_, std::move(coroutine), [this](const std::exception_ptr& error) {
      if (error) std::rethrow_exception(error);
      --running_;
      finished_.notify();
    });
  }

  /// Finishes once no more than `most` are running. One coroutine at a time may wait.
  asio::awaitable<void> join(std::size_t most = 0) {
    while (running_ > most) co_await finished_.wait();
  }

 private:
  asio::any_io_executor executor_;
  Condition finished_;
  std::size_t running_ = 0;
};

}  // namespace inference
