#pragma once

// Waits in an Asio coroutine that give up at a deadline or an event. Unlike `||`, they report a failure at once.

#include <tutti/async.hpp>
#include <tutti/options.hpp>

#ifndef TUTTI_NO_ASIO

#include <tutti/asio/race.hpp>

#include <algorithm>
#include <chrono>
#include <optional>

namespace tutti::detail::inline TUTTI_BINDING {

template <class T>
using ResultIfDone = std::conditional_t<std::is_void_v<T>, bool, std::optional<T>>;

/// Waits for `future` until the coroutine from `make_event` ends. That is made only if the wait has to suspend.
template <class T, class MakeEvent>
asio::awaitable<ResultIfDone<T>> await_unless(Future<T> future, MakeEvent make_event) {
  if (future.handle && !future.handle->spin()) {
    if (future.handle->is_done()) {
      co_await suspend_for(future.handle);  // The coroutine has used up its time slice.
    } else {
      co_await race(future.handle, make_event());
      if (!future.handle->is_done()) co_return ResultIfDone<T>();
    }
  }
  if constexpr (std::is_void_v<T>) {
    future.get();
    co_return true;
  } else {
    co_return ResultIfDone<T>(std::in_place, future.get());
  }
}

inline asio::awaitable<void> sleep_for(std::chrono::nanoseconds time) {
  asio::steady_timer timer(co_await asio::this_coro::executor);
  timer.expires_after(std::max(time, std::chrono::nanoseconds::zero()));
  co_await timer.async_wait(asio::use_awaitable);
}

template <class U>
asio::awaitable<void> without_result(asio::awaitable<U> event) {
  static_cast<void>(co_await std::move(event));
}

}  // namespace tutti::detail::inline TUTTI_BINDING

namespace tutti::inline TUTTI_BINDING {

/// Waits for `operation`, but for no longer than `limit`, which counts from the `co_await`. A limit of zero or less
/// gives up at the loop's next turn. `forever` and `Timeout{}` never do.
///
/// Result:       a `std::optional<T>`, or a `bool` for `Work`. It is empty, or false, if the operation is unfinished.
/// Failure:      the operation's is thrown as soon as it is known.
/// Cancellation: ends the wait with `asio::error::operation_aborted`.
/// Lifetime:     giving up leaves the operation alone while a handle is kept. A temporary handle is dropped, which on
///               borrowed memory aborts the operation and its group: keep the handle, or make the call in a scope.
template <class T>
[[nodiscard]] asio::awaitable<detail::ResultIfDone<T>> within(const Async<T>& operation, Timeout limit) {
  const std::chrono::nanoseconds time = limit.limit().value_or(std::chrono::nanoseconds::max());
  return detail::await_unless(operation.future(), [time] { return detail::sleep_for(time); });
}

/// As `within`, but gives up when `event` ends. That is a coroutine, an Asio operation with `use_awaitable`, or another
/// handle. Its result is dropped, and its exception is thrown at once.
///
/// The event is not started if the operation finishes without suspending. Otherwise it runs on a strand of the caller's
/// executor, and if it loses it is cancelled and waited for, so it must end when cancelled. An operation that has
/// finished by the time the caller resumes gives its result, even if the event ended too.
template <class T, class U>
[[nodiscard]] asio::awaitable<detail::ResultIfDone<T>> unless(const Async<T>& operation, asio::awaitable<U> event) {
  return detail::await_unless(
      operation.future(), [event = std::move(event)]() mutable { return detail::without_result(std::move(event)); });
}

}  // namespace tutti::inline TUTTI_BINDING

#endif
