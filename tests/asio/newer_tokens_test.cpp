// `async_wait` with the tokens that Asio has gained since 1.22, each from the version that added it.

#include "asio/chosen_asio.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

#if TUTTI_ASIO_VERSION >= 102400

asio::awaitable<void> await_deferred(Group world, Group peer) {
  const AsyncTensor sum = all_reduce(filled(1), world);
  all_reduce(filled(2), peer);
  co_await sum.work().async_wait(asio::deferred);
#if TUTTI_ASIO_VERSION >= 102700  // Before that, Asio cannot await a deferred `void(std::exception_ptr, T)`.
  const Tensor plain = co_await sum.async_wait(asio::deferred);
  CHECK(holds(plain, 3));
#endif
  const std::tuple<std::exception_ptr, Tensor> whole = co_await sum.async_wait(asio::as_tuple(asio::deferred));
  CHECK(holds(std::get<1>(whole), 3));

  const Work doomed = world.barrier();
  peer.abort();
  const std::tuple<std::exception_ptr> failed = co_await doomed.async_wait(asio::as_tuple(asio::deferred));
  CHECK(code_of(std::get<0>(failed)) == errc::aborted);
}

TEST_CASE("a deferred wait can be awaited") {
  const Pair pair;
  pair.run(await_deferred(pair.world, pair.peer));
}

#endif
#if TUTTI_ASIO_VERSION >= 102600

TEST_CASE("consign keeps a value until the handler has run") {
  const Pair pair;
  const auto kept = std::make_shared<int>();
  Outcome outcome;
  all_reduce(filled(1), pair.world).async_wait(asio::consign(outcome.handler(), kept));
  CHECK(kept.use_count() == 2);
  all_reduce(filled(2), pair.peer);
  pair.run();
  CHECK(holds(outcome.tensor, 3));
  CHECK(kept.use_count() == 1);
}

TEST_CASE("an any_completion_handler keeps its executor and its cancellation slot") {
  using Erased = asio::any_completion_handler<void(std::exception_ptr, Tensor)>;
  const Pair pair;
  const AsyncTensor sum = all_reduce(filled(1), pair.world);
  asio::io_context elsewhere;
  asio::cancellation_signal signal;
  Outcome plain;
  Outcome moved;
  Outcome stopped;
  sum.async_wait(Erased(plain.handler()));
  sum.async_wait(Erased(asio::bind_executor(elsewhere, moved.handler())));
  sum.async_wait(Erased(asio::bind_cancellation_slot(signal.slot(), stopped.handler())));
  signal.emit(asio::cancellation_type::terminal);
  all_reduce(filled(2), pair.peer);
  pair.run();
  CHECK(holds(plain.tensor, 3));
  CHECK(plain.thread == std::this_thread::get_id());
  CHECK(stopped.code == cancelled);
  CHECK(moved.calls == 0);
  elsewhere.run();
  CHECK(holds(moved.tensor, 3));

  Outcome finished;
  asio::post(*pair.loop, [&] {
    sum.async_wait(Erased(finished.handler()));
    CHECK(finished.calls == 0);
  });
  pair.run();
  CHECK(finished.calls == 1);
}

TEST_CASE("an any_completion_handler is destroyed with the context") {
  Pair pair;
  const auto calls = std::make_shared<int>(0);
  pair.world.barrier().async_wait(
      asio::any_completion_handler<void(std::exception_ptr)>([calls](const std::exception_ptr&) { ++*calls; }));
  pair.loop.reset();
  CHECK(*calls == 0);
  CHECK(calls.use_count() == 1);
}

#endif
#if TUTTI_ASIO_VERSION >= 102700

TEST_CASE("a handler with an immediate executor is still posted to its ordinary one") {
  const Pair pair;
  all_reduce(filled(2), pair.peer);
  const AsyncTensor sum = all_reduce(filled(1), pair.world);
  sum.wait();
  Outcome outcome;
  sum.async_wait(asio::bind_immediate_executor(asio::system_executor(), outcome.handler()));
  CHECK(outcome.calls == 0);
  pair.run();
  CHECK(holds(outcome.tensor, 3));
  CHECK(outcome.thread == std::this_thread::get_id());
}

#endif
#if TUTTI_ASIO_VERSION >= 103100

/// `with_limit(time, handler)` makes a token. A short limit must end the wait and spare the operation, and a long one
/// must neither delay the result nor keep the loop running.
template <class WithLimit>
void check_time_limit(const Pair& pair, WithLimit with_limit) {
  const AsyncTensor sum = all_reduce(filled(1), pair.world);
  Outcome late;
  sum.async_wait(with_limit(1ms, late.handler()));
  while (late.calls == 0) pair.loop->run_one();
  CHECK(late.code == cancelled);

  Outcome timely;
  sum.async_wait(with_limit(1h, timely.handler()));
  all_reduce(filled(2), pair.peer);
  pair.run();
  CHECK(late.calls == 1);
  CHECK(holds(timely.tensor, 3));
  CHECK(timely.thread == std::this_thread::get_id());
}

TEST_CASE("cancel_after and cancel_at end a wait that takes too long") {
  const Pair pair;
  asio::steady_timer timer(*pair.loop);
  const auto now = std::chrono::steady_clock::now();
  SUBCASE("cancel_after") {
    check_time_limit(pair, [](auto limit, auto handler) { return asio::cancel_after(limit, std::move(handler)); });
  }
  SUBCASE("cancel_after, with a timer") {
    check_time_limit(pair,
                     [&](auto limit, auto handler) { return asio::cancel_after(timer, limit, std::move(handler)); });
  }
  SUBCASE("cancel_at") {
    check_time_limit(pair, [&](auto limit, auto handler) { return asio::cancel_at(now + limit, std::move(handler)); });
  }
  SUBCASE("cancel_at, with a timer") {
    check_time_limit(pair,
                     [&](auto limit, auto handler) { return asio::cancel_at(timer, now + limit, std::move(handler)); });
  }
}

asio::awaitable<void> await_with_partial_tokens(Group world, Group peer) {
  const AsyncTensor sum = all_reduce(filled(1), world);
  std::exception_ptr thrown;
  try {
    co_await sum.async_wait(asio::cancel_after(1ms));
  } catch (...) {
    thrown = std::current_exception();
  }
  CHECK(code_of(thrown) == cancelled);

  const auto now = std::chrono::steady_clock::now();
  const auto piped = co_await (sum.async_wait() | asio::cancel_at(now) | asio::as_tuple);
  CHECK(code_of(std::get<0>(piped)) == cancelled);

  all_reduce(filled(2), peer);
  asio::steady_timer timer(world.executor());
  const Tensor timely = co_await sum.async_wait(asio::cancel_after(timer, 1h));
  CHECK(holds(timely, 3));
  const Tensor by_default = co_await sum.async_wait();
  CHECK(holds(by_default, 3));
}

TEST_CASE("the default token, and partial tokens") {
  const Pair pair;
  pair.run(await_with_partial_tokens(pair.world, pair.peer));
}

#endif

}  // namespace
}  // namespace tutti::test
