#pragma once

// How `co_await handle` works in an Asio coroutine. It relies on how Asio is written, so it is all in this file.
//
// Such a coroutine accepts only an `asio::awaitable<T, E>`, which it copies and awaits. So a handle derives from a
// specialisation for a tag of ours. That adds no data to `FutureHolder`, and so a handle has the same layout under
// either binding, and in the library, which has none.

#include <tutti/asio/async_wait.hpp>

#include <coroutine>

namespace tutti::detail::inline TUTTI_BINDING {

template <class T>
struct AwaitTag {};

/// An ordinary Asio coroutine that waits for `handle`, and throws if it fails. It is a template so that only a file
/// which awaits has to compile it.
template <class Void = void>
[[gnu::noinline]] asio::awaitable<Void> suspend_for(const Handle& handle) {
  return retry_while_out_of_memory(
      [&] { return detail::async_wait(Future<Void>{handle}, asio::use_awaitable, /*may_go_first=*/true); });
}

/// Does not suspend if the operation finishes during a short spin.
template <class T>
class AsioAwaiter {
 public:
  explicit AsioAwaiter(const Future<T>& future) noexcept : future_(future) {}

  [[nodiscard]] bool await_ready() const { return !future_.handle || future_.handle->spin(); }

  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> coroutine) {
    suspension_ = suspend_for(future_.handle);
    suspension_.await_suspend(coroutine);
  }

  T await_resume() {
    if (suspension_.valid()) suspension_.await_resume();
    return future_.get();
  }

 private:
  const Future<T>& future_;  // In the coroutine's copy of the handle, which lasts for the whole `co_await`.
  asio::awaitable<void> suspension_;
};

}  // namespace tutti::detail::inline TUTTI_BINDING

template <class T>
class TUTTI_ASIO::awaitable<tutti::detail::AwaitTag<T>, TUTTI_ASIO::any_io_executor>
    : public tutti::detail::FutureHolder<T> {
 public:
  using tutti::detail::FutureHolder<T>::FutureHolder;

  tutti::detail::AsioAwaiter<T> operator co_await() const noexcept {
    return tutti::detail::AsioAwaiter<T>(this->future_);
  }
};
