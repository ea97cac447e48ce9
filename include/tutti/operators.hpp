#pragma once

#include <tutti/async.hpp>

#ifndef TUTTI_NO_ASIO

namespace tutti::detail::inline TUTTI_BINDING {

template <class T>
asio::awaitable<T> as_coroutine(const Async<T>& operation) {
  return operation.async_wait(asio::use_awaitable);
}
template <class T>
asio::awaitable<T> as_coroutine(asio::awaitable<T>&& coroutine)
  requires(!requires(T tag) { AwaitTag(tag); })
{
  return std::move(coroutine);
}

template <class Operand>
concept HasFuture = requires(Operand operand) { operand.future().handle; };

template <class Left, class Right>
concept Combinable = (HasFuture<Left> || HasFuture<Right>) && requires(Left&& left, Right&& right) {
  detail::as_coroutine(std::forward<Left>(left));
  detail::as_coroutine(std::forward<Right>(right));
};

}  // namespace tutti::detail::inline TUTTI_BINDING

namespace tutti::inline TUTTI_BINDING {

/// Asio's awaitable operators, with a handle on either side: `co_await (work || timer.async_wait(use_awaitable))`.
/// As in Asio, `||` waits for the first success. The wait that loses is cancelled, not its operation.
template <class Left, class Right>
  requires detail::Combinable<Left, Right>
auto operator||(Left&& left, Right&& right) {
  return asio::experimental::awaitable_operators::operator||(detail::as_coroutine(std::forward<Left>(left)),
                                                             detail::as_coroutine(std::forward<Right>(right)));
}

/// Asio's `&&`, with a handle on either side. It waits for both results, or the first failure.
template <class Left, class Right>
  requires detail::Combinable<Left, Right>
auto operator&&(Left&& left, Right&& right) {
  return asio::experimental::awaitable_operators::operator&&(detail::as_coroutine(std::forward<Left>(left)),
                                                             detail::as_coroutine(std::forward<Right>(right)));
}

}  // namespace tutti::inline TUTTI_BINDING

#endif
