#pragma once

// A wait for an operation, run against a coroutine. Asio's `parallel_group` would need the caller to be on a strand,
// and leaves a coroutine running when the cancellation that it passes on is not terminal.

#include <tutti/asio/async_wait.hpp>

#include <memory>

namespace tutti::detail::inline TUTTI_BINDING {

/// Waits for an operation and runs an event. The first of them to end, or a cancellation, decides the outcome and
/// cancels the rest. The handler is called once both have ended, since the event may use its caller's variables.
template <class Handler>
class Race final : public std::enable_shared_from_this<Race<Handler>> {
 public:
  static void start(Handler handler, Handle operation, asio::awaitable<void> event) {
    auto slot = asio::get_associated_cancellation_slot(handler);
    const auto race = std::make_shared<Race>(std::move(handler));
    if (slot.is_connected()) {
      slot.assign([weak = std::weak_ptr(race)](asio::cancellation_type type) {
        const std::shared_ptr<Race> alive = weak.lock();
        if (alive && type != asio::cancellation_type::none) alive->cancel();
      });
    }
    asio::dispatch(race->strand_, [race, operation = std::move(operation), event = std::move(event)]() mutable {
      detail::async_wait(Future<void>{std::move(operation)}, SideHandler{race, &race->stop_wait_});
      asio::co_spawn(race->strand_, std::move(event), SideHandler{race, &race->stop_event_});
    });
  }

  explicit Race(Handler handler)
      : handler_(std::move(handler)), strand_(asio::make_strand(asio::get_associated_executor(handler_))) {}

 private:
  /// The completion handler of the wait, or of the event.
  struct SideHandler {
    using executor_type = asio::any_io_executor;
    [[nodiscard]] executor_type get_executor() const noexcept { return race->strand_; }

    using cancellation_slot_type = asio::cancellation_slot;
    [[nodiscard]] cancellation_slot_type get_cancellation_slot() const noexcept { return stop->slot(); }

    void operator()(const std::exception_ptr& error) const { race->end_side(*stop, error); }

    std::shared_ptr<Race> race;
    asio::cancellation_signal* stop;
  };

  void cancel() {
    asio::dispatch(strand_, [race = this->shared_from_this()] {
      race->decide(std::make_exception_ptr(AsioSystemError(asio::error::operation_aborted)), nullptr);
    });
  }

  /// Cancels each side but `winner`, unless the outcome is already decided.
  void decide(const std::exception_ptr& error, const asio::cancellation_signal* winner) {
    if (std::exchange(is_decided_, true)) return;
    error_ = error;
    for (asio::cancellation_signal* stop : {&stop_wait_, &stop_event_}) {
      if (stop != winner) stop->emit(asio::cancellation_type::all);
    }
  }

  void end_side(const asio::cancellation_signal& side, const std::exception_ptr& error) {
    decide(error, &side);
    if (--running_sides_ != 0) return;
    const auto executor = asio::get_associated_executor(handler_);
    asio::dispatch(executor, [handler = std::move(handler_), error = error_]() mutable { std::move(handler)(error); });
  }

  Handler handler_;
  asio::any_io_executor strand_;  // Guards the members below, on a context that several threads run.
  asio::cancellation_signal stop_wait_;
  asio::cancellation_signal stop_event_;
  std::exception_ptr error_;
  int running_sides_ = 2;
  bool is_decided_ = false;
};

struct InitiateRace {
  template <class Handler>
  void operator()(Handler handler, Handle operation, asio::awaitable<void> event) const {
    Race<Handler>::start(std::move(handler), std::move(operation), std::move(event));
  }
};

/// Ends when `operation` or `event` has, and throws if the first of them fails.
inline asio::awaitable<void> race(Handle operation, asio::awaitable<void> event) {
  return asio::async_initiate<const asio::use_awaitable_t<>&, void(std::exception_ptr)>(
      InitiateRace(), asio::use_awaitable, std::move(operation), std::move(event));
}

}  // namespace tutti::detail::inline TUTTI_BINDING
