// `async_wait` with each kind of completion token, and with what a handler may have associated with it.

#include "asio/chosen_asio.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

TEST_CASE("a callback runs once, on the group's loop, with the result or the failure") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    Outcome first;
    Outcome second;
    const AsyncTensor sum = all_reduce(filled(1), pair.world);
    sum.async_wait(first.handler());
    sum.work().async_wait(second.handler());
    all_reduce(filled(2), pair.peer);
    pair.run();
    CHECK(first.calls == 1);
    CHECK(second.calls == 1);
    CHECK(!first.code);
    CHECK(holds(first.tensor, 3));
    CHECK(first.thread == std::this_thread::get_id());

    Outcome failed;
    all_reduce(filled(1), pair.world).async_wait(failed.handler());
    pair.peer.abort();
    pair.run();
    CHECK(failed.calls == 1);
    CHECK(failed.code == errc::aborted);
    CHECK(failed.tensor.numel() == 0);
  });
}

TEST_CASE("a callback may be move-only, and is destroyed once it has run") {
  const Pair pair;
  auto shared = std::make_shared<int>(0);
  pair.world.barrier().async_wait(
      [only = std::make_unique<std::shared_ptr<int>>(shared)](const std::exception_ptr&) { ++**only; });
  CHECK(shared.use_count() == 2);
  pair.peer.barrier();
  pair.run();
  CHECK(*shared == 1);
  CHECK(shared.use_count() == 1);
}

TEST_CASE("a handler never runs inside the initiating call, or inside a blocking wait") {
  const Pair pair;
  const Group closed = pair.new_group().first;
  closed.close().wait();
  pair.peer.barrier();
  const Work succeeded = pair.world.barrier();
  succeeded.wait();

  const std::vector<Work> finished{succeeded, closed.barrier(), when_all(succeeded), pair.world.batch().submit()};
  std::vector<Outcome> outcomes(finished.size() + 2);
  asio::post(*pair.loop, [&] {
    for (std::size_t i = 0; i < finished.size(); ++i) finished[i].async_wait(outcomes[i].handler());
    Work().async_wait(asio::bind_executor(*pair.loop, outcomes.end()[-2].handler()));
    const Work pending = pair.world.barrier();
    pending.async_wait(outcomes.back().handler());
    pair.peer.barrier();
    pending.wait();
    for (const Outcome& outcome : outcomes) CHECK(outcome.calls == 0);
  });
  pair.run();
  for (const Outcome& outcome : outcomes) {
    CHECK(outcome.calls == 1);
    CHECK(outcome.thread == std::this_thread::get_id());
  }
}

TEST_CASE("a handler that throws leaves the loop and the group usable") {
  const Pair pair;
  const Work work = pair.world.barrier();
  Outcome next;
  work.async_wait([](const std::exception_ptr&) { throw std::logic_error("from the handler"); });
  work.async_wait(next.handler());
  pair.peer.barrier();
  CHECK_THROWS_AS(pair.run(), std::logic_error);
  pair.run();
  CHECK(next.calls == 1);
  pair.peer.barrier();
  CHECK(!code_of(pair.world.barrier()));
}

TEST_CASE("use_future") {
  const Pair pair;
  std::future<Tensor> sum = all_reduce(filled(1), pair.world).async_wait(asio::use_future);
  all_reduce(filled(2), pair.peer);
  pair.run();
  CHECK(holds(sum.get(), 3));

  // Set on this thread, since ThreadSanitizer cannot see how libstdc++ counts the owners of an exception.
  std::future<void> failed = pair.world.barrier().async_wait(asio::bind_executor(*pair.loop, asio::use_future));
  pair.peer.abort();
  pair.run();
  CHECK(code_of([&] { failed.get(); }) == errc::aborted);
}

asio::awaitable<void> await_with_tokens(Group world, Group peer) {
  const AsyncTensor sum = all_reduce(filled(1), world);
  all_reduce(filled(2), peer);
  const Tensor plain = co_await sum.async_wait(asio::use_awaitable);
  CHECK(holds(plain, 3));
  const auto [no_error, value] = co_await sum.async_wait(tokens::as_tuple(asio::use_awaitable));
  const bool is_right = !no_error && holds(value, 3);
  CHECK(is_right);

  const Work doomed = world.barrier();
  peer.abort();
  const std::tuple<std::exception_ptr> failed = co_await doomed.async_wait(tokens::as_tuple(asio::use_awaitable));
  CHECK(code_of(std::get<0>(failed)) == errc::aborted);
  std::error_code thrown;
  try {
    co_await doomed.async_wait(asio::use_awaitable);
  } catch (const Error& error) {
    thrown = error.code();
  }
  CHECK(thrown == errc::aborted);
}

TEST_CASE("use_awaitable and as_tuple") {
  const Pair pair;
  pair.run(await_with_tokens(pair.world, pair.peer));
}

TEST_CASE("a deferred wait is a handle until it is launched") {
  const Pair pair;
  const std::vector<std::int64_t> borrowed(4, 1);
  auto wait = all_reduce(borrowed, pair.world).async_wait(tokens::deferred);
  CHECK(!pair.world.error());
  all_reduce(filled(2), pair.peer);
  Outcome outcome;
  std::move(wait)(outcome.handler());
  pair.run();
  CHECK(outcome.calls == 1);
  CHECK(holds(outcome.tensor, 3));
}

TEST_CASE("parallel_group") {
  using Order = std::array<std::size_t, 2>;
  const Pair pair;
  const AsyncTensor sum = all_reduce(filled(1), pair.world);
  Order order{};
  Outcome outcome;
  const auto race = [&](std::chrono::milliseconds limit, auto condition) {
    asio::steady_timer timer(*pair.loop, limit);
    asio::experimental::make_parallel_group(sum.async_wait(tokens::deferred), timer.async_wait(tokens::deferred))
        .async_wait(condition,
                    [&](Order finished, const std::exception_ptr& error, const Tensor& value, std::error_code) {
                      order = finished;
                      outcome.handler()(error, value);
                    });
    while (outcome.calls == 0) pair.loop->run_one();
    outcome.calls = 0;
  };

  race(1ms, asio::experimental::wait_for_one());
  CHECK(order == Order{1, 0});
  CHECK(outcome.code == cancelled);

  all_reduce(filled(2), pair.peer);
  race(1h, asio::experimental::wait_for_one());
  CHECK(order == Order{0, 1});
  CHECK(holds(outcome.tensor, 3));
}

TEST_CASE("a handler runs on its associated executor, which is kept busy until then") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    asio::io_context elsewhere;
    Outcome outcome;
    pair.world.barrier().async_wait(asio::bind_executor(elsewhere, outcome.handler()));
    elsewhere.poll();
    CHECK(!elsewhere.stopped());
    pair.peer.barrier();
    pair.run();
    CHECK(outcome.calls == 0);
    elsewhere.run();
    CHECK(outcome.calls == 1);
  });
}

struct Ledger {
  int made = 0;
  int live = 0;
  int live_in_handler = -1;
};

template <class T>
struct CountingAllocator {
  using value_type = T;

  explicit CountingAllocator(Ledger* counts) noexcept : ledger(counts) {}
  template <class Other>
  CountingAllocator(const CountingAllocator<Other>& other) noexcept : ledger(other.ledger) {}
  bool operator==(const CountingAllocator&) const = default;

  T* allocate(std::size_t count) {
    ++ledger->made;
    ++ledger->live;
    return std::allocator<T>().allocate(count);
  }
  void deallocate(T* memory, std::size_t count) noexcept {
    --ledger->live;
    std::allocator<T>().deallocate(memory, count);
  }

  Ledger* ledger;
};

struct CountedHandler {
  using allocator_type = CountingAllocator<std::byte>;
  [[nodiscard]] allocator_type get_allocator() const noexcept { return allocator_type(ledger); }
  void operator()(const std::exception_ptr& /*error*/) const { ledger->live_in_handler = ledger->live; }

  Ledger* ledger;
};

TEST_CASE("a wait lives in its handler's memory, which is freed before the handler runs") {
  Ledger ledger;
  Pair pair;
  const Work work = pair.world.barrier();
  SUBCASE("on the group's executor") { work.async_wait(CountedHandler{&ledger}); }
  SUBCASE("on an executor of its own") { work.async_wait(asio::bind_executor(*pair.loop, CountedHandler{&ledger})); }
  CHECK(ledger.live > 0);
  pair.peer.barrier();
  pair.run();
  CHECK(ledger.live_in_handler == 0);

  Ledger never_run;
  pair.world.barrier().async_wait(CountedHandler{&never_run});
  pair.loop.reset();
  CHECK(never_run.made > 0);
  CHECK(never_run.live == 0);
  CHECK(never_run.live_in_handler == -1);
}

TEST_CASE("cancelling a wait ends that wait alone") {
  using Type = asio::cancellation_type;
  for (const Type type : {Type::terminal, Type::partial, Type::total}) {
    const Pair pair;
    const AsyncTensor sum = all_reduce(filled(1), pair.world);
    asio::cancellation_signal signal;
    Outcome stopped;
    Outcome other;
    sum.async_wait(asio::bind_cancellation_slot(signal.slot(), stopped.handler()));
    sum.async_wait(other.handler());
    signal.emit(Type::none);
    pair.loop->poll();
    signal.emit(type);
    signal.emit(type);
    CHECK(stopped.calls == 0);
    while (stopped.calls == 0) pair.loop->run_one();
    CHECK(stopped.code == cancelled);
    CHECK(!signal.slot().has_handler());

    all_reduce(filled(2), pair.peer);
    pair.run();
    CHECK(stopped.calls == 1);
    CHECK(holds(other.tensor, 3));
  }
}

TEST_CASE("a cancellation that comes after the result does nothing") {
  const Pair pair;
  const Work work = pair.world.barrier();
  asio::cancellation_signal signal;
  Outcome outcome;
  work.async_wait(asio::bind_cancellation_slot(signal.slot(), outcome.handler()));
  pair.peer.barrier();
  work.wait();
  signal.emit(asio::cancellation_type::all);
  pair.run();
  signal.emit(asio::cancellation_type::all);
  CHECK(outcome.calls == 1);
  CHECK(!outcome.code);
}

TEST_CASE("a cancellation that races with the result gives one or the other, once") {
  const Pair pair({.progress = Progress::thread});
  for (int round = 0; round < 300; ++round) {
    const AsyncTensor sum = all_reduce(filled(round), pair.world);
    asio::cancellation_signal signal;
    Outcome outcome;
    sum.async_wait(asio::bind_cancellation_slot(signal.slot(), outcome.handler()));
    all_reduce(filled(1), pair.peer);
    for (int delay = 0; delay < round % 30; ++delay) std::this_thread::yield();
    signal.emit(asio::cancellation_type::terminal);
    pair.run();
    REQUIRE(outcome.calls == 1);
    REQUIRE((outcome.code == cancelled || holds(outcome.tensor, round + 1)));
    REQUIRE(holds(sum, round + 1));
  }
}

}  // namespace
}  // namespace tutti::test
