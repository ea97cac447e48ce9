#pragma once

#include <tutti/asio/config.hpp>
#include <tutti/detail/continuation.hpp>
#include <tutti/detail/diagnostics.hpp>
#include <tutti/error.hpp>

#ifndef TUTTI_NO_ASIO
#include <tutti/asio/awaitable.hpp>
#endif

#include <chrono>
#include <concepts>
#include <ranges>

namespace tutti {
namespace detail {

#ifdef TUTTI_NO_ASIO
template <class T>
using AsyncBase = FutureHolder<T>;
#else
template <class T>
using AsyncBase = asio::awaitable<AwaitTag<T>, asio::any_io_executor>;
#endif

}  // namespace detail

/// A copyable handle to an operation that has already started. It can be consumed any number of times, from any
/// thread: by `co_await` in any C++20 coroutine, `async_wait`, `on_complete`, `ready` or `wait`. A failure is thrown as
/// an `Error`.
///
/// An operation keeps owning tensors alive and finishes without its handles. Borrowed memory must outlive every
/// handle, and a pending wait counts as one: dropping the last handle of an unfinished operation on borrowed memory
/// aborts it, and with it its group.
///
/// Define `TUTTI_WARN_UNAWAITED` to be warned of a handle that is discarded, as when a `co_await` is forgotten.
template <class T>
class TUTTI_MUST_AWAIT Async : public detail::AsyncBase<T> {
  using Base = detail::AsyncBase<T>;

 public:
  /// An operation that has succeeded, with a default value if it has one. It belongs to no group, so a handler
  /// without an executor of its own runs on Asio's system executor.
  Async()
    requires std::is_void_v<T> || std::default_initializable<T>
      : Base(detail::Future<T>{}) {
    if constexpr (!std::is_void_v<T>) this->future_.source = std::make_shared<detail::Slot<T>>();
  }

  /// For Tutti's own use.
  explicit Async(detail::Future<T> future) noexcept : Base(std::move(future)) {}

  /// Whether it has finished, well or badly. Does a little of the work, so polling alone makes progress.
  [[nodiscard]] bool ready() const { return !this->future_.handle || this->future_.handle->poll(); }

  /// Whether it has finished, well or badly. It does no work, takes no lock and never throws.
  [[nodiscard]] bool is_done() const noexcept { return !this->future_.handle || this->future_.handle->is_done(); }

  /// Blocks until it has finished. It does the work itself, so it may be called on the loop's thread, but it runs no
  /// handler: it waits out the deadline if a peer needs a call that this thread has yet to make.
  T wait() const {  // NOLINT(modernize-use-nodiscard): results are often ignored.
    if (this->future_.handle) this->future_.handle->wait();
    return this->future_.get();
  }

  /// Blocks as `wait` does, but for no longer than `limit`, and returns `is_done()`. Giving up leaves the operation as
  /// it is. Take the result, or the failure, from `wait`.
  [[nodiscard]] bool wait_for(std::chrono::duration<double> limit) const {
    return !this->future_.handle || this->future_.handle->wait_for(limit);
  }

  /// Calls `callback(std::exception_ptr, T)`, or `callback(std::exception_ptr)` for `Work`, once it has finished, and
  /// never inside this call. That is on the group's executor, or with `no_loop` on a thread of Tutti's, which prints
  /// an exception that the callback throws. Until then the callback counts as a handle. Nothing waits for it at exit.
  /// `T` must be default-constructible.
  template <class Callback>
  void on_complete(Callback callback) const {
    const detail::Future<T>& future = this->future_;
    if (future.handle) future.handle->require_started();
    detail::Continuation::start(std::make_shared<detail::PendingCallback<T, Callback>>(future, std::move(callback)),
                                future.handle);
  }

#ifndef TUTTI_NO_ASIO
  /// Waits with any Asio completion token, or else with Asio's default one.
  /// Completion:   void(std::exception_ptr, T), or void(std::exception_ptr) for `Work`, on the handler's executor,
  ///               which by default is the group's. `T` must be default-constructible.
  /// Cancellation: ends the wait with `asio::error::operation_aborted`. The operation goes on while a handle is kept.
  template <class Token = asio::default_completion_token_t<asio::any_io_executor>>
  TUTTI_PER_BINDING auto async_wait(Token&& token = Token()) const {
    return detail::async_wait(this->future_, std::forward<Token>(token));
  }
#endif

  /// Lets the operation outlive its handles even on borrowed memory, which the caller then keeps alive by other
  /// means, such as until `Group::close` has finished.
  void detach() const noexcept {
    if (this->future_.handle) this->future_.handle->detach();
  }

  /// The same operation without its result.
  [[nodiscard]] Async<void> work() const { return Async<void>(detail::Future<void>{this->future_.handle}); }

  /// For coroutines that are not Asio's. One that suspends is resumed on the group's executor.
  detail::ForeignAwaiter<T> operator co_await() const noexcept { return detail::ForeignAwaiter<T>(this->future_); }

  /// For Tutti's own use.
  [[nodiscard]] const detail::Future<T>& future() const noexcept { return this->future_; }
  [[nodiscard]] detail::Handle take_handle() && noexcept { return std::move(this->future_.handle); }
};

/// An operation with no result.
using Work = Async<void>;

/// Finishes when all of `operations` have, even if some fail, and then fails as the first of those did.
/// It counts as a handle of each. Take the results from the operations themselves. Its executor is the first one's;
/// of none at all, it has only the system's.
template <class... Ts>
Work when_all(const Async<Ts>&... operations) {
  return Work({detail::join(std::vector<detail::Handle>{operations.future().handle...})});
}

/// `when_all` for a range of operations.
template <std::ranges::input_range Operations>
  requires requires(std::ranges::range_reference_t<Operations> operation) { operation.future().handle; }
Work when_all(Operations&& operations) {
  std::vector<detail::Handle> handles;
  if constexpr (std::ranges::sized_range<Operations>) handles.reserve(std::ranges::size(operations));
  for (auto next = std::ranges::begin(operations); next != std::ranges::end(operations); ++next) {
    handles.push_back((*next).future().handle);
  }
  return Work({detail::join(std::move(handles))});
}

}  // namespace tutti
