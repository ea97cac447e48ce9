#pragma once

// `async_wait`, for any of Asio's completion tokens.

#include <tutti/asio/executor_loop.hpp>
#include <tutti/detail/continuation.hpp>

#include <tuple>

namespace tutti::detail::inline TUTTI_BINDING {

/// The executor of the world or the store that `handle` belongs to, or else the system's.
inline asio::any_io_executor executor_of(const Handle& handle) {
  return ExecutorLoop::executor_of(handle ? handle->loop() : nullptr);
}

template <class T>
struct WaitSignatureFor {
  using type = void(std::exception_ptr, T);
};
template <>
struct WaitSignatureFor<void> {
  using type = void(std::exception_ptr);
};

/// Whether `asio::post` takes it. The executor of an `any_completion_handler` can only be dispatched to.
template <class Executor>
concept Postable = !asio::execution::is_executor<Executor>::value ||
                   asio::can_require<const Executor&, asio::execution::blocking_t::never_t>::value;

/// One `async_wait`, in its handler's memory. This is the only place that calls an Asio handler: once, on its
/// executor, after the wait's memory and handle have been given up, and never inside the initiating call.
template <class T, class WaitHandler>
class PendingWait final : public Waiter, private Loop::Handler {
 public:
  using Executor = asio::associated_executor_t<WaitHandler, asio::any_io_executor>;
  using WorkGuard = asio::executor_work_guard<Executor>;

  struct NoRelay {};
  /// A handler whose executor takes no post is posted to the group's, and dispatched from there.
  using RelayGuard = std::conditional_t<Postable<Executor>, NoRelay, asio::executor_work_guard<asio::any_io_executor>>;

  /// A wait that `may_go_first` need not queue behind the handlers that are ready when it ends.
  static void start(Future<T> future, WaitHandler handler, bool may_go_first) {
    WorkGuard work = retry_while_out_of_memory(
        [&] { return WorkGuard(asio::get_associated_executor(handler, executor_of(future.handle))); });
    RelayGuard relay = make_relay_guard(future.handle);
    PendingWait* wait =
        std::construct_at(allocate(handler), std::move(future), std::move(handler), std::move(work), std::move(relay));
    const Handle& handle = wait->future_.handle;
    if (!handle) return wait->post_delivery();
    if (auto slot = asio::get_associated_cancellation_slot(wait->handler_); slot.is_connected()) {
      const auto on_cancel = [wait](asio::cancellation_type type) {
        if (type != asio::cancellation_type::none) wait->cancel();
      };
      retry_while_out_of_memory([&] { slot.assign(on_cancel); });
    }
    if constexpr (std::is_same_v<Executor, asio::any_io_executor>) {
      const bool is_on_loop =
          may_go_first && ExecutorLoop::is_own(handle->loop()) && wait->work_.get_executor() == executor_of(handle);
      if (is_on_loop) wait->shared_loop_ = handle->loop();
    }
    handle->wake_drivers(wait->shared_loop_);
    if (!handle->subscribe(*wait)) wait->post_delivery();
  }

  PendingWait(Future<T> future, WaitHandler handler, WorkGuard work, RelayGuard relay)
      : future_(std::move(future)), handler_(std::move(handler)), work_(std::move(work)), relay_(std::move(relay)) {}

  void notify(const std::shared_ptr<runtime::Failure>& /*failure*/) noexcept override {
    if (!run_after_polling(shared_loop_, *this)) post_delivery();
  }

 private:
  using HandlerAllocator = asio::associated_allocator_t<WaitHandler>;
  using Allocator = typename std::allocator_traits<HandlerAllocator>::template rebind_alloc<PendingWait>;
  using Traits = std::allocator_traits<Allocator>;

  static RelayGuard make_relay_guard(const Handle& handle) {
    if constexpr (Postable<Executor>) {
      return {};
    } else {
      return retry_while_out_of_memory([&] { return RelayGuard(executor_of(handle)); });
    }
  }

  void run() override { Delivery{this}(); }

  void post_delivery() noexcept {
    if constexpr (Postable<Executor>) {
      post<Delivery>(std::move(work_));
    } else {
      post<Relay>(std::move(relay_));
    }
  }

  /// Takes `work` by value, since another thread may free this object before `asio::post` returns.
  template <class Step, class Guard>
  void post(Guard work) {
    retry_while_out_of_memory([&] {
      const PostAttempt attempt(this);
      asio::post(work.get_executor(), Step(this));
    });
  }

  /// The failure of an allocator of the handler's own is thrown. Asio's coroutines use the default one, and would end
  /// the process.
  static PendingWait* allocate(const WaitHandler& handler) {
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
    WaitHandler operator()(PendingWait* wait) const noexcept {
      WaitHandler handler = std::move(wait->handler_);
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
      Outcome<T> outcome(wait->future_, wait->failure());
      std::move(outcome).give_to(Free{}(wait.release()));
    }

    Owner wait;
  };

  struct Relay : Delivery {
    using Delivery::Delivery;

    void operator()() {
      const WorkGuard work = std::move(this->wait->work_);
      asio::dispatch(work.get_executor(), Delivery(this->wait.release()));
    }
  };

  [[nodiscard]] std::exception_ptr failure() const noexcept {
    if (!is_cancelled_) return future_.report_failure();
    try {
      throw AsioSystemError(asio::error::operation_aborted);
    } catch (...) {
      return std::current_exception();
    }
  }

  void cancel() noexcept {
    if (!future_.handle->unsubscribe(*this)) return;
    is_cancelled_ = true;
    post_delivery();
  }

  Future<T> future_;
  WaitHandler handler_;
  WorkGuard work_;
  [[no_unique_address]] RelayGuard relay_;
  const Loop* shared_loop_ = nullptr;  // The world's, if the handler runs on its executor.
  bool is_cancelled_ = false;
};

/// Tokens that need a timer, such as `cancel_after`, make it on this object's executor.
template <class T>
struct InitiateWait {
  using executor_type = asio::any_io_executor;
  [[nodiscard]] executor_type get_executor() const { return executor_of(future.handle); }

  template <class Handler>
  void operator()(Handler&& handler) && {
    PendingWait<T, std::decay_t<Handler>>::start(std::move(future), std::forward<Handler>(handler), may_go_first);
  }
  template <class Handler>
  void operator()(Handler&& handler) const& {
    PendingWait<T, std::decay_t<Handler>>::start(future, std::forward<Handler>(handler), may_go_first);
  }

  Future<T> future;
  bool may_go_first;
};

template <class T, class Token>
auto async_wait(Future<T> future, Token&& token, bool may_go_first = false) {
  if (future.handle) future.handle->require_started();
  return asio::async_initiate<Token, typename WaitSignatureFor<T>::type>(
      InitiateWait<T>{std::move(future), may_go_first}, token);
}

}  // namespace tutti::detail::inline TUTTI_BINDING
