#pragma once

// How `co_await handle` works. It leans on how Asio is written, so it is all here, and tested on both ends of the
// supported range.
//
// An Asio coroutine accepts only an `asio::awaitable<T, E>`, and uses that very object as the awaiter. So handles
// derive from a specialisation for a tag of ours, which is copyable and ready without suspending when it can be.

#include <tutti/detail/async_wait.hpp>

#include <coroutine>

namespace tutti::detail {

template <class T>
struct AwaitTag {};

/// An ordinary Asio coroutine that waits for `handle`, and throws if it fails.
TUTTI_API asio::awaitable<void> suspend_for(Handle handle);

/// Resumes a coroutine that is not Asio's, on the world's executor, unless it has been destroyed meanwhile.
class Resumer;
/// Sets `resumer` first, since another thread may resume the coroutine before this returns.
TUTTI_API void resume_after(const Handle& handle, std::coroutine_handle<> coroutine, std::shared_ptr<Resumer>& resumer);
TUTTI_API void cancel_resumption(const Handle& handle, Resumer& resumer) noexcept;

/// The awaiter for every other kind of coroutine.
template <class T>
class ForeignAwaiter {
 public:
  explicit ForeignAwaiter(Future<T> future) noexcept : future_(std::move(future)) {}
  ForeignAwaiter(ForeignAwaiter&&) noexcept = default;
  ForeignAwaiter& operator=(ForeignAwaiter&&) = delete;
  ~ForeignAwaiter() {
    if (resumer_) cancel_resumption(future_.handle, *resumer_);
  }

  [[nodiscard]] bool await_ready() const { return !future_.handle || future_.handle->spin(); }
  void await_suspend(std::coroutine_handle<> coroutine) { resume_after(future_.handle, coroutine, resumer_); }
  T await_resume() const { return future_.get(); }  // NOLINT(modernize-use-nodiscard): results are often ignored.

 private:
  Future<T> future_;
  std::shared_ptr<Resumer> resumer_;
};

}  // namespace tutti::detail

template <class T>
class asio::awaitable<tutti::detail::AwaitTag<T>, asio::any_io_executor> {
 public:
  explicit awaitable(tutti::detail::Future<T> future) noexcept : future_(std::move(future)) {}
  awaitable(const awaitable& other) noexcept : future_(other.future_) {}
  awaitable(awaitable&& other) noexcept : future_(std::move(other.future_)) {}
  awaitable& operator=(awaitable other) noexcept {
    future_ = std::move(other.future_);
    return *this;
  }
  ~awaitable() = default;

  [[nodiscard]] bool await_ready() const { return !future_.handle || future_.handle->spin(); }

  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> coroutine) {
    suspension_ = tutti::detail::suspend_for(future_.handle);
    suspension_.await_suspend(coroutine);
  }

  T await_resume() {
    if (suspension_.valid()) suspension_.await_resume();
    return future_.get();
  }

 protected:
  tutti::detail::Future<T> future_;

 private:
  asio::awaitable<void> suspension_;  // Only ever set in the copy that a coroutine awaits.
};
