// `co_await` in Asio's coroutines and in others, the ways to combine waits, and what must not compile.

#include "asio/chosen_asio.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

using Floats = std::vector<float>;

template <class Argument>
concept CanBeRead = requires(Group group) {
  group.send(std::declval<Argument>(), 0);
  all_reduce(std::declval<Argument>(), group);
};
template <class Argument>
concept CanBeWritten = requires(Group group) { group.all_reduce(std::declval<Argument>()); };
template <class Argument>
concept CanBeListedToRead = requires(Group group) { all_reduce_coalesced(std::declval<Argument>(), group); };
template <class Argument>
concept CanBeListedToWrite = requires(Group group) { group.all_reduce_coalesced(std::declval<Argument>()); };

static_assert(CanBeRead<Floats&> && CanBeRead<const Floats&> && CanBeRead<std::span<const float>>);
static_assert(CanBeWritten<Floats&> && CanBeWritten<std::span<float>> && CanBeWritten<Tensor>);
static_assert(CanBeListedToRead<const std::vector<Floats>&> && CanBeListedToRead<std::vector<Tensor>>);
static_assert(CanBeListedToWrite<std::vector<Floats>&> && CanBeListedToWrite<std::vector<std::span<float>>>);

// A temporary would be gone before the call had finished with it.
static_assert(!std::convertible_to<Floats, Input> && !std::convertible_to<const Floats, Input>);
static_assert(!CanBeRead<Floats> && !CanBeWritten<Floats> && !CanBeWritten<std::array<float, 4>>);
static_assert(!CanBeListedToRead<Floats> && !CanBeListedToRead<std::vector<Floats>>);
static_assert(!CanBeListedToWrite<Floats> && !CanBeListedToWrite<std::vector<Floats>>);

// Const elements cannot be an output.
static_assert(!CanBeWritten<const Floats&> && !CanBeWritten<std::span<const float>> && !CanBeWritten<Input>);
static_assert(!CanBeListedToWrite<const Floats&> && !CanBeListedToWrite<const std::vector<Floats>&>);

static_assert(!std::copyable<Batch> && std::movable<Batch> && std::copyable<Work> && std::copyable<AsyncTensor>);

/// Makes the peer's part of a sum once the coroutine that is running has suspended.
void answer_later(const Group& world, const Group& peer, std::int64_t value) {
  asio::post(world.executor(), [=] { all_reduce(filled(value), peer); });
}

asio::awaitable<void> await_in_every_form(Group world, Group peer) {
  AsyncTensor sum = all_reduce(filled(1), world);
  answer_later(world, peer, 2);
  const Tensor first = co_await sum;
  for (int repeat = 0; repeat < 100; ++repeat) {
    const Tensor again = co_await std::as_const(sum);
    CHECK(again.data() == first.data());
  }
  const Tensor moved = co_await std::move(sum);
  CHECK(holds(moved, 3));

  answer_later(world, peer, 5);
  const Tensor temporary = co_await all_reduce(filled(1), world);
  CHECK(holds(temporary, 6));

  co_await Work();
  const int nothing = co_await Async<int>();
  CHECK(nothing == 0);

  const Work doomed = world.barrier();
  peer.abort();
  for (int repeat = 0; repeat < 20; ++repeat) {
    const std::optional<Error> error = co_await failure_of(doomed);
    CHECK((error && error->code() == errc::aborted));
  }
}

TEST_CASE("a handle can be awaited as an lvalue, as a temporary and again") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    pair.run(await_in_every_form(pair.world, pair.peer));
  });
}

asio::awaitable<void> count_if_three(const AsyncTensor* sum, int* count) {
  const Tensor value = co_await *sum;
  if (holds(value, 3)) ++*count;
}

TEST_CASE("many coroutines can await one handle at once") {
  const Pair pair;
  const AsyncTensor sum = all_reduce(filled(1), pair.world);
  int count = 0;
  for (int i = 0; i < 50; ++i) spawn(pair.world.executor(), count_if_three(&sum, &count));
  answer_later(pair.world, pair.peer, 2);
  pair.run();
  CHECK(count == 50);
}

asio::awaitable<void> race_against_timers(Group world, Group peer) {
  std::vector<std::int64_t> borrowed(4, 1);
  const AsyncTensor sum = all_reduce(borrowed, world);
  asio::steady_timer timer(world.executor(), 1ms);
  const std::variant<Tensor, std::monostate> late = co_await (sum || timer.async_wait(asio::use_awaitable));
  CHECK(late.index() == 1);
  CHECK(!sum.ready());

  answer_later(world, peer, 2);
  timer.expires_after(1h);
  const std::variant<std::monostate, Tensor> timely = co_await (timer.async_wait(asio::use_awaitable) || sum);
  CHECK((timely.index() == 1 && holds(std::get<1>(timely), 3)));

  answer_later(world, peer, 3);
  timer.expires_after(2ms);
  const Tensor both = co_await (all_reduce(borrowed, world) && timer.async_wait(asio::use_awaitable));
  CHECK(holds(both, 4));
  CHECK(std::chrono::steady_clock::now() >= timer.expiry());

  const Work absent = world.barrier({.key = 1});
  const std::variant<std::monostate, Tensor> either = co_await (absent || sum);
  CHECK(either.index() == 1);
  peer.barrier({.key = 1});
  const std::tuple<Tensor, Tensor> all = co_await (sum && absent && sum);
  CHECK(holds(std::get<1>(all), 3));

  peer.abort();
  timer.expires_after(1h);
  std::error_code thrown;
  try {
    co_await (world.barrier() && timer.async_wait(asio::use_awaitable));
  } catch (const Error& error) {
    thrown = error.code();
  } catch (const asio::multiple_exceptions& errors) {
    thrown = code_of(errors.first_exception());
  }
  CHECK(thrown == errc::aborted);
}

TEST_CASE("|| and && combine handles with timers and with each other") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    pair.run(race_against_timers(pair.world, pair.peer));
  });
}

asio::awaitable<void> await_plainly(Work work) { co_await work; }

asio::awaitable<void> cancel_a_plain_await(Group world, Group peer) {
  const Work work = world.barrier();
  asio::steady_timer timer(world.executor(), 1ms);
  const auto winner = co_await asio::experimental::awaitable_operators::operator||(
      await_plainly(work), timer.async_wait(asio::use_awaitable));
  CHECK(winner.index() == 1);
  peer.barrier();
  co_await work;
}

TEST_CASE("cancelling a coroutine reaches the handle that it awaits") {
  const Pair pair;
  pair.run(cancel_a_plain_await(pair.world, pair.peer));
}

/// A coroutine that knows nothing of Asio. It starts at once, and is destroyed with this object.
class Foreign {
 public:
  struct promise_type {
    Foreign get_return_object() { return Foreign(std::coroutine_handle<promise_type>::from_promise(*this)); }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    void unhandled_exception() noexcept { error = std::current_exception(); }

    std::exception_ptr error;
  };

  Foreign(Foreign&& other) noexcept : coroutine_(std::exchange(other.coroutine_, nullptr)) {}
  Foreign& operator=(Foreign&&) = delete;
  ~Foreign() {
    if (coroutine_) coroutine_.destroy();
  }

  [[nodiscard]] bool is_done() const { return coroutine_.done(); }
  [[nodiscard]] std::error_code code() const { return code_of(coroutine_.promise().error); }

 private:
  explicit Foreign(std::coroutine_handle<promise_type> coroutine) noexcept : coroutine_(coroutine) {}

  std::coroutine_handle<promise_type> coroutine_;
};

Foreign store(AsyncTensor pending, Tensor* result, std::thread::id* thread = nullptr) {
  co_await pending;
  *result = co_await pending;
  if (thread != nullptr) *thread = std::this_thread::get_id();
}

TEST_CASE("another kind of coroutine resumes on the group's loop") {
  on_each_setup([](const InitOptions& options) {
    const Pair pair(options);
    Tensor result;
    std::thread::id thread;
    const Foreign summing = store(all_reduce(filled(1), pair.world), &result, &thread);
    CHECK(!summing.is_done());
    all_reduce(filled(2), pair.peer);
    pair.run();
    CHECK(summing.is_done());
    CHECK(holds(result, 3));
    CHECK(thread == std::this_thread::get_id());

    const Foreign failing = store(all_reduce(filled(1), pair.world), &result);
    pair.peer.abort();
    pair.run();
    CHECK(failing.code() == errc::aborted);
  });
}

TEST_CASE("another kind of coroutine may be destroyed while it is suspended") {
  on_each_setup([](const InitOptions& options) {
    Pair pair(options);
    Tensor result;
    const AsyncTensor sum = all_reduce(filled(1), pair.world);
    store(sum, &result);
    {
      const Foreign about_to_resume = store(sum, &result);
      all_reduce(filled(2), pair.peer);
      CHECK(holds(sum, 3));
    }
    pair.run();

    const auto [group, peer_group] = pair.new_group();
    const std::vector<std::int64_t> borrowed(4, 1);
    store(all_reduce(borrowed, group), &result);
    CHECK(code_of(group.barrier()) == errc::aborted);

    const Foreign outlives_the_loop = store(all_reduce(filled(1), pair.world), &result);
    pair.loop.reset();
    CHECK(!outlives_the_loop.is_done());
    CHECK(result.numel() == 0);
  });
}

TEST_CASE("when_all finishes after all its operations, and fails as the first of them that failed") {
  const Pair pair;
  const auto [aborted, peer_aborted] = pair.new_group();
  const AsyncTensor sum = all_reduce(filled(1), pair.world);
  const Async<Received> unsent = pair.world.recv(filled(0), 1, {.timeout = 20ms});
  const Work doomed = aborted.barrier();
  const Work variadic = when_all(sum, unsent, doomed);
  const Work listed = when_all(std::vector<Work>{Work(), sum.work(), doomed, unsent.work()});
  const Work nested = when_all(when_all(sum), sum);
  aborted.abort();
  CHECK(code_of(unsent) == errc::timeout);
  CHECK(!variadic.ready());
  CHECK(!listed.ready());
  CHECK(!nested.ready());

  answer_later(pair.world, pair.peer, 2);
  pair.run(await_plainly(nested));
  CHECK(code_of(variadic) == errc::timeout);
  CHECK(code_of(listed) == errc::aborted);
  CHECK(holds(sum, 3));
  CHECK(when_all().ready());
  CHECK(when_all(std::vector<AsyncTensor>()).ready());
}

TEST_CASE("waiting for when_all drives every world in it") {
  const Pair one;
  const Pair other;
  const Work both = when_all(one.world.all_reduce(filled(1, 1 << 18)), other.world.all_reduce(filled(1, 1 << 18)));
  one.peer.all_reduce(filled(1, 1 << 18));
  other.peer.all_reduce(filled(1, 1 << 18));
  SUBCASE("by wait") { CHECK(!code_of(both)); }
  SUBCASE("by ready") {
    CHECK(eventually([&] { return both.ready(); }));
  }
}

/// Awaits results that are ready until a handler that it posted has run, or for a very long time.
template <class Coroutine>
Coroutine hog_the_loop(asio::any_io_executor executor, std::function<Work()> next, bool* gave_way) {
  const auto has_run = std::make_shared<bool>(false);
  asio::post(executor, [has_run] { *has_run = true; });
  for (int round = 0; round < 1'000'000 && !*has_run; ++round) co_await next();
  *gave_way = *has_run;
}

TEST_CASE("a coroutine whose results are always ready lets other handlers run") {
  for (const char* backend : {"native", "fake"}) {
    asio::io_context loop;
    const Group alone = init(loop.get_executor(), {.rank = 0, .world_size = 1, .backend = backend}).wait();
    Work finished = alone.barrier();
    finished.wait();
    const std::vector<std::function<Work()>> sources{[&] { return finished; }, [&] { return alone.barrier(); },
                                                     [&] { return alone.room(); },
                                                     [&] { return alone.batch().submit(); }};
    for (const std::function<Work()>& next : sources) {
      CAPTURE(&next - sources.data());
      bool asio_gave_way = false;
      spawn(loop.get_executor(), hog_the_loop<asio::awaitable<void>>(loop.get_executor(), next, &asio_gave_way));
      loop.run();
      loop.restart();
      CHECK(asio_gave_way);

      bool foreign_gave_way = false;
      const auto foreign = hog_the_loop<Foreign>(loop.get_executor(), next, &foreign_gave_way);
      loop.run();
      loop.restart();
      CHECK(foreign_gave_way);
    }
  }
}

}  // namespace
}  // namespace tutti::test
