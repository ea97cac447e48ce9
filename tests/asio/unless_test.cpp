// `within` and `unless`: waits that give up.

#include "asio/chosen_asio.hpp"

#include <tutti/unless.hpp>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

/// What became of an event.
struct EventLog {
  bool has_started = false;
  bool has_ended = false;
};

/// Ends after `time`, or quietly when it is cancelled.
asio::awaitable<void> logged_event(std::chrono::nanoseconds time, EventLog* log) {
  log->has_started = true;
  asio::steady_timer timer(co_await asio::this_coro::executor, time);
  co_await timer.async_wait(tokens::as_tuple(asio::use_awaitable));
  log->has_ended = true;
}

/// Its result has no default constructor, which `co_spawn` would need.
asio::awaitable<std::reference_wrapper<int>> throwing_event() {
  co_await asio::post(co_await asio::this_coro::executor, asio::use_awaitable);
  throw std::system_error(std::make_error_code(std::errc::broken_pipe));
}

template <class T>
asio::awaitable<std::error_code> code_of_wait(asio::awaitable<T> wait) {
  std::exception_ptr error;
  try {
    co_await std::move(wait);
  } catch (...) {
    error = std::current_exception();
  }
  co_return code_of(error);
}

void post_peer_sum(const Group& world, const Group& peer) {
  asio::post(world.executor(), [peer] { all_reduce(filled(2), peer); });
}

void post_peer_abort(const Group& world, const Group& peer) {
  asio::post(world.executor(), [peer] { peer.abort(); });
}

asio::awaitable<void> give_up_and_wait_again(Group world, Group peer) {
  const std::array<Timeout, 4> short_limits{1ms, 0s, -1s, std::chrono::hours::min()};
  const std::array<Timeout, 4> long_limits{1h, forever, Timeout(), std::chrono::duration<double>(1e300)};
  for (std::size_t i = 0; i < short_limits.size(); ++i) {
    std::vector<std::int64_t> borrowed(4, 1);
    const AsyncTensor sum = all_reduce(borrowed, world);
    const std::optional<Tensor> early = co_await within(sum, short_limits[i]);
    CHECK(!early);
    const bool is_done = co_await within(sum.work(), short_limits[i]);
    CHECK(!is_done);

    post_peer_sum(world, peer);
    const std::optional<Tensor> late = co_await within(sum, long_limits[i]);
    CHECK((late && holds(*late, 3)));
    const bool is_done_now = co_await within(sum.work(), short_limits[i]);
    CHECK(is_done_now);
  }
}

TEST_CASE("within gives up at any limit, and leaves the operation alone") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    pair.run(give_up_and_wait_again(pair.world, pair.peer));
  });
}

asio::awaitable<void> race_against_events(Group world, Group peer) {
  const AsyncTensor sum = all_reduce(filled(1), world);
  asio::steady_timer timer(world.executor(), 1ms);
  const std::optional<Tensor> after_timer = co_await unless(sum, timer.async_wait(asio::use_awaitable));
  CHECK(!after_timer);
  const std::optional<Tensor> after_handle = co_await unless(sum, Work());
  CHECK(!after_handle);
  const std::error_code thrown = co_await code_of_wait(unless(sum, throwing_event()));
  CHECK(thrown == std::errc::broken_pipe);

  EventLog loser;
  post_peer_sum(world, peer);
  const std::optional<Tensor> won = co_await unless(sum, logged_event(1h, &loser));
  CHECK((won && holds(*won, 3)));
  CHECK(loser.has_ended);

  EventLog needless;
  for (int repeat = 0; repeat < 1000; ++repeat) co_await unless(sum, logged_event(1h, &needless));
  CHECK(!needless.has_started);
}

TEST_CASE("unless ends with whichever is first, and cancels the other") {
  const Pair pair;
  pair.run(race_against_events(pair.world, pair.peer));
}

asio::awaitable<void> fail_while_waiting(Group world, Group peer, bool has_event) {
  const Work doomed = world.barrier();
  post_peer_abort(world, peer);
  EventLog log;
  for (int repeat = 0; repeat < 2; ++repeat) {
    asio::awaitable<bool> wait = has_event ? unless(doomed, logged_event(1h, &log)) : within(doomed, 1h);
    const std::error_code code = co_await code_of_wait(std::move(wait));
    CHECK(code == errc::aborted);
  }
}

TEST_CASE("a failure is thrown without waiting for the limit or the event") {
  for (const bool has_event : {false, true}) {
    const Pair pair;
    pair.run(fail_while_waiting(pair.world, pair.peer, has_event));
  }
}

asio::awaitable<void> give_up_on_a_temporary(Group world) {
  std::vector<float> borrowed(4);
  const bool is_done = co_await within(world.all_reduce(borrowed), 1ms);
  CHECK(!is_done);
  const std::error_code code = co_await code_of_wait(within(world.barrier(), 1h));
  CHECK(code == errc::aborted);
}

TEST_CASE("giving up on a temporary handle of borrowed memory aborts the group") {
  const Pair pair;
  pair.run(give_up_on_a_temporary(pair.world));
}

asio::awaitable<void> wait_for_any_cancellation(asio::awaitable<bool> wait) {
  co_await asio::this_coro::reset_cancellation_state(asio::enable_total_cancellation());
  co_await std::move(wait);
}

TEST_CASE("cancelling the coroutine ends the wait and the event, and not the operation") {
  const Pair pair;
  const Work barrier = pair.world.barrier();
  for (const auto type : {asio::cancellation_type::terminal, asio::cancellation_type::total}) {
    for (const bool has_event : {false, true}) {
      EventLog log;
      Outcome outcome;
      asio::cancellation_signal signal;
      asio::co_spawn(
          *pair.loop,
          wait_for_any_cancellation(has_event ? unless(barrier, logged_event(1h, &log)) : within(barrier, 1h)),
          asio::bind_cancellation_slot(signal.slot(), outcome.handler()));
      pair.loop->restart();
      pair.loop->poll();
      signal.emit(type);
      while (outcome.calls == 0) pair.loop->run_one();
      CHECK(outcome.code == cancelled);
      CHECK(log.has_ended == has_event);
    }
  }
  pair.peer.barrier();
  CHECK(!code_of(barrier));
}

asio::awaitable<void> poll_many_sums(Group world, Group peer, int* right) {
  for (int round = 0; round < 200; ++round) {
    const AsyncTensor sum = all_reduce(filled(1), world);
    post_peer_sum(world, peer);
    std::optional<Tensor> result;
    while (!result) result = co_await within(sum, std::chrono::microseconds(round));
    if (holds(*result, 3)) ++*right;
  }
}

TEST_CASE("within needs no strand on a context that several threads run") {
  const Pair pair;
  int right = 0;
  spawn(pair.world.executor(), poll_many_sums(pair.world, pair.peer, &right));
  std::thread second([&] { pair.loop->run(); });
  pair.loop->run();
  second.join();
  CHECK(right == 200);
}

TEST_CASE("destroying the context destroys a wait and its event") {
  Pair pair;
  const auto held = std::make_shared<EventLog>();
  asio::co_spawn(*pair.loop, unless(pair.world.barrier(), logged_event(1h, held.get())),
                 [held](const std::exception_ptr& /*error*/, bool /*is_done*/) { FAIL("the handler ran"); });
  while (!held->has_started) pair.loop->run_one();
  pair.loop.reset();
  CHECK(held.use_count() == 1);
}

}  // namespace
}  // namespace tutti::test
