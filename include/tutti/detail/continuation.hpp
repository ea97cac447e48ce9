#pragma once

// The ways to wait without blocking that need no Asio: a plain callback, and a coroutine of any other library.

#include <tutti/detail/future.hpp>
#include <tutti/detail/loop.hpp>
#include <tutti/detail/retry.hpp>

#include <coroutine>
#include <optional>

namespace tutti::detail {

/// A handler that is posted when a completion has finished. It runs on that completion's loop, which it keeps running
/// meanwhile, or else on a thread of its own.
class TUTTI_API Continuation : public Loop::Handler, private Waiter {
 public:
  /// Posts `continuation` when `handle` is done, or at once if that is null.
  static void start(const std::shared_ptr<Continuation>& continuation, const Handle& handle);
  /// Ends the wait, unless the handler has been posted.
  void cancel(const Handle& handle) noexcept;

 protected:
  ~Continuation() = default;

 private:
  void notify(const std::shared_ptr<runtime::Failure>& failure) noexcept override;

  std::shared_ptr<Loop> loop_;
  std::shared_ptr<Continuation> self_;  // While it is subscribed.
};

/// What a handler is told: the failure, or else the value.
template <class T>
struct Outcome {
  Outcome(const Future<T>& future, std::exception_ptr failure) : error(std::move(failure)) {
    try {
      if (!error) value.emplace(future.get());
    } catch (...) {
      error = std::current_exception();
    }
  }

  template <class Handler>
  void give_to(Handler&& handler) && {
    std::forward<Handler>(handler)(std::move(error), value ? std::move(*value) : T{});
  }

  std::exception_ptr error;
  std::optional<T> value;
};

template <>
struct Outcome<void> {
  Outcome(const Future<void>& /*future*/, std::exception_ptr failure) noexcept
      : error(std::move(failure)) {}  // NOLINT(bugprone-throw-keyword-missing)

  template <class Handler>
  void give_to(Handler&& handler) && {
    std::forward<Handler>(handler)(std::move(error));
  }

  std::exception_ptr error;
};

/// One `on_complete`. It gives up its handle before it calls the callback.
template <class T, class Callback>
class PendingCallback final : public Continuation {
 public:
  PendingCallback(Future<T> future, Callback callback) : future_(std::move(future)), callback_(std::move(callback)) {}

  void run() override {
    Outcome<T> outcome(future_, future_.report_failure());
    future_ = {};
    Callback callback = std::move(callback_);  // So that its captures are destroyed on this thread.
    std::move(outcome).give_to(std::move(callback));
  }

 private:
  Future<T> future_;
  Callback callback_;
};

/// The awaiter for a coroutine that is not Asio's. Such a coroutine may be destroyed while it waits.
template <class T>
class ForeignAwaiter {
 public:
  explicit ForeignAwaiter(Future<T> future) noexcept : future_(std::move(future)) {}
  ForeignAwaiter(ForeignAwaiter&&) noexcept = default;
  ForeignAwaiter& operator=(ForeignAwaiter&&) = delete;
  ~ForeignAwaiter() {
    if (!resumption_) return;
    resumption_->coroutine = nullptr;
    resumption_->cancel(future_.handle);
  }

  [[nodiscard]] bool await_ready() const { return !future_.handle || future_.handle->spin(); }

  void await_suspend(std::coroutine_handle<> coroutine) {
    // Another thread may resume the coroutine, and so destroy this awaiter, before `start` returns.
    const auto resumption = retry_while_out_of_memory([] { return std::make_shared<Resumption>(); });
    resumption->coroutine = coroutine;
    resumption_ = resumption;
    Continuation::start(resumption, future_.handle);
  }

  T await_resume() const { return future_.get(); }

 private:
  struct Resumption final : Continuation {
    void run() override {
      if (const std::coroutine_handle<> waiting = coroutine.exchange(nullptr)) waiting.resume();
    }

    std::atomic<std::coroutine_handle<>> coroutine;
  };

  Future<T> future_;
  std::shared_ptr<Resumption> resumption_;
};

}  // namespace tutti::detail
