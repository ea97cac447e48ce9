#pragma once

// The test kit's `RankLoop`, on an Asio context.

#include <tutti/detail/rank_loop.hpp>

namespace tutti::detail::inline TUTTI_BINDING {

class AsioRankLoop final : public RankLoop {
 public:
  using Program = std::function<asio::awaitable<void>(Group)>;

  explicit AsioRankLoop(const Program& program) : program_(program) {}

  [[nodiscard]] LoopRef loop() const noexcept override { return executor_; }
  void spawn(Group world, RankOutcome& outcome) override {
    asio::co_spawn(context_, run_program(std::move(world), &outcome), [](const std::exception_ptr& /*none*/) {});
  }
  void post(std::function<void()> handler) override { asio::post(context_, std::move(handler)); }
  bool run_one() override { return context_.run_one() != 0; }
  void stop() override { context_.stop(); }

 private:
  /// The exception is caught here, since a completion handler would not run if a peer stopped the loop first.
  asio::awaitable<void> run_program(Group world, RankOutcome* outcome) {
    try {
      co_await program_(world);
      outcome->has_returned = true;
      co_await world.close();
    } catch (...) {
      outcome->exception = std::current_exception();
      context_.stop();
    }
  }

  const Program& program_;
  asio::io_context context_;
  asio::io_context::executor_type executor_ = context_.get_executor();
};

/// The waiting rank polls, since its loop may be destroyed at any moment, and so cannot be handed to another rank.
inline asio::awaitable<void> await_condition(std::function<bool()> holds) {
  asio::steady_timer timer(co_await asio::this_coro::executor);
  while (!holds()) {
    timer.expires_after(std::chrono::milliseconds(1));
    co_await timer.async_wait(asio::use_awaitable);
  }
}

}  // namespace tutti::detail::inline TUTTI_BINDING
