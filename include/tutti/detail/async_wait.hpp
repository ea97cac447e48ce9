#pragma once

#include <tutti/detail/asio.hpp>
#include <tutti/detail/future.hpp>
#include <tutti/detail/retry.hpp>

#include <optional>
#include <tuple>

namespace tutti::detail {

/// The executor of the world that `handle` belongs to, or else the system's.
TUTTI_API asio::any_io_executor executor_of(const Handle& handle);

template <class T>
struct WaitSignatureFor {
  using type = void(std::exception_ptr, T);
};
template <>
struct WaitSignatureFor<void> {
  using type = void(std::exception_ptr);
};

/// One `async_wait`, in its handler's memory. This is the only place that calls a user's handler: once, on its
/// executor, after the wait's memory and handle have been given up, and never inside the initiating call.
template <class T, class Handler>
class PendingWait final : public Waiter {
 public:
  using Executor =
      std::decay_t<decltype(asio::prefer(std::declval<asio::associated_executor_t<Handler, asio::any_io_executor>>(),
                                         asio::execution::outstanding_work.tracked))>;

  static void start(Future<T> future, Handler handler) {
    Executor work = retry_while_out_of_memory([&] {
      return asio::prefer(asio::get_associated_executor(handler, executor_of(future.handle)),
                          asio::execution::outstanding_work.tracked);
    });
    PendingWait* wait = std::construct_at(allocate(handler), std::move(future), std::move(handler), std::move(work));
    const Handle& handle = wait->future_.handle;
    if (!handle) return wait->notify(nullptr);
    if (auto slot = asio::get_associated_cancellation_slot(wait->handler_); slot.is_connected()) {
      const auto on_cancel = [wait](asio::cancellation_type type) {
        if (type != asio::cancellation_type::none) wait->cancel();
      };
      retry_while_out_of_memory([&] { slot.assign(on_cancel); });
    }
    if (!handle->subscribe(*wait)) wait->notify(nullptr);
  }

  PendingWait(Future<T> future, Handler handler, Executor work)
      : future_(std::move(future)), handler_(std::move(handler)), work_(std::move(work)) {}

  void notify(const std::shared_ptr<runtime::Failure>& /*failure*/) noexcept override {
    const Executor work = std::move(work_);  // Another thread may free this object before `post` returns.
    retry_while_out_of_memory([&] {
      const PostAttempt attempt(this);
      asio::post(work, Delivery(this));
    });
  }

 private:
  using HandlerAllocator = asio::associated_allocator_t<Handler>;
  using Allocator = typename std::allocator_traits<HandlerAllocator>::template rebind_alloc<PendingWait>;
  using Traits = std::allocator_traits<Allocator>;

  /// The failure of an allocator of the handler's own is thrown. Asio's coroutines use the default one, and would end
  /// the process.
  static PendingWait* allocate(const Handler& handler) {
    Allocator allocator(asio::get_associated_allocator(handler));
    const auto allocate_once = [&] { return Traits::allocate(allocator, 1); };
    if constexpr (std::is_same_v<HandlerAllocator, std::allocator<void>>) {
      return retry_while_out_of_memory(allocate_once);
    } else {
      return allocate_once();
    }
  }

  /// Frees a wait, and hands over its handler, which may own the memory.
  struct Free {
    Handler operator()(PendingWait* wait) const noexcept {
      Handler handler = std::move(wait->handler_);
      Allocator allocator(asio::get_associated_allocator(handler));
      std::destroy_at(wait);
      Traits::deallocate(allocator, wait, 1);
      return handler;
    }
  };
  using Owner = std::unique_ptr<PendingWait, Free>;

  struct Delivery {
    explicit Delivery(PendingWait* owned) noexcept : wait(owned) {}
    Delivery(Delivery&&) noexcept = default;
    Delivery& operator=(Delivery&&) = delete;
    ~Delivery() {
      if (wait && PostAttempt::is_failing(wait.get())) std::ignore = wait.release();
    }

    using allocator_type = HandlerAllocator;
    [[nodiscard]] allocator_type get_allocator() const noexcept {
      return asio::get_associated_allocator(wait->handler_);
    }

    void operator()() {
      asio::get_associated_cancellation_slot(wait->handler_).clear();
      std::exception_ptr error;
      if constexpr (std::is_void_v<T>) {
        error = wait->outcome();
        Free{}(wait.release())(std::move(error));
      } else {
        std::optional<T> value;
        try {
          error = wait->outcome();
          if (!error) value.emplace(wait->future_.get());
        } catch (...) {
          error = std::current_exception();
        }
        Free{}(wait.release())(std::move(error), value ? std::move(*value) : T{});
      }
    }

    Owner wait;
  };

  [[nodiscard]] std::exception_ptr outcome() const {
    if (is_cancelled_) return std::make_exception_ptr(asio::system_error(asio::error::operation_aborted));
    return future_.handle ? future_.handle->report_failure() : nullptr;
  }

  void cancel() noexcept {
    if (!future_.handle->unsubscribe(*this)) return;
    is_cancelled_ = true;
    notify(nullptr);
  }

  Future<T> future_;
  Handler handler_;
  Executor work_;
  bool is_cancelled_ = false;
};

struct InitiateWait {
  template <class Handler, class T>
  void operator()(Handler&& handler, Future<T> future) const {
    PendingWait<T, std::decay_t<Handler>>::start(std::move(future), std::forward<Handler>(handler));
  }
};

template <class T, class Token>
auto async_wait(Future<T> future, Token&& token) {
  if (future.handle) future.handle->require_started();
  return asio::async_initiate<Token, typename WaitSignatureFor<T>::type>(InitiateWait{}, token, std::move(future));
}

}  // namespace tutti::detail
