// Short reductions on a rank with nothing else under way take the fast path. No user can tell, whatever ends it.

#include "support/pair.hpp"

#include <numeric>
#include <random>

#include "support/outcome.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;
using Numbers = std::vector<std::int64_t>;

Numbers counting_from(std::int64_t first, std::size_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

/// The sum over `ranks` of `counting_from(first + 100 * rank, count)`.
Numbers sum_from(std::int64_t first, std::size_t count, int ranks) {
  Numbers sum = counting_from(first, count);
  for (std::int64_t& number : sum) number = number * ranks + 50 * ranks * (ranks - 1);
  return sum;
}

/// Every rank of a world, none of which moves but when this thread drives it.
struct ManualWorld {
  explicit ManualWorld(int size, InitOptions options = {}) {
    const std::string address = "file://" + scratch.path();
    options.init_method = address;
    options.world_size = size;
    options.backend = "native";
    std::vector<Async<Group>> joining;
    for (int rank = 0; rank < size; ++rank) {
      options.rank = rank;
      joining.push_back(init(loop.get_executor(), options));
    }
    for (const Async<Group>& group : joining) ranks.push_back(group.wait());
  }

  Scratch scratch;
  asio::io_context loop;
  std::vector<Group> ranks;
};

void drive(const std::vector<Work>& calls) {
  REQUIRE(eventually([&] { return std::ranges::count_if(calls, &Work::ready) == std::ssize(calls); }));
}

TEST_CASE("short reductions that meet at once are right, counted and recorded, and are never matched") {
  const ManualWorld world(3);
  std::vector<Numbers> data;
  std::vector<Work> calls;
  for (int rank = 0; rank < 3; ++rank) {
    for (int call = 0; call < 40; ++call) {
      calls.push_back(world.ranks[rank].all_reduce(data.emplace_back(counting_from(call + 100 * rank, 1 + call))));
    }
    static_cast<void>(calls.back().ready());  // Flushes.
  }
  drive(calls);
  for (int index = 0; index < 120; ++index) CHECK(data[index] == sum_from(index % 40, 1 + index % 40, 3));
  for (const Group& rank : world.ranks) {
    CHECK(rank.counters().calls == 40);
    CHECK(rank.counters().pending == 0);
    CHECK(rank.calls_completed() == 40);
    CHECK(rank.trace().find("fast_path_test.cpp") != std::string::npos);
  }
  // The last rank found every frame waiting for it.
  CHECK(world.ranks[2].counters().match_queues == 0);
}

TEST_CASE("a short reduction meets one that runs the schedule, and others in another order") {
  const ManualWorld world(3);
  Numbers plain = counting_from(0, 6);
  Numbers batched = counting_from(100, 6);
  const Tensor strided = Tensor::zeros({6, 2}, DType::i64).select(1, 0);
  strided.copy_from(Tensor::copy_of(counting_from(200, 6)));
  Batch batch = world.ranks[1].batch();
  batch.all_reduce(batched);
  drive({world.ranks[0].all_reduce(plain), batch.submit(), world.ranks[2].all_reduce(strided)});
  CHECK(plain == sum_from(0, 6, 3));
  CHECK(batched == plain);
  CHECK(strided.to_vector<std::int64_t>() == plain);

  std::vector<Numbers> data;
  std::vector<Work> calls;
  for (int index = 0; index < 9; ++index) {
    const int key = (index + index / 3) % 3;
    data.push_back(counting_from(key + 100 * (index / 3), 6));
    calls.push_back(world.ranks[index / 3].all_reduce(data.back(), {.key = static_cast<std::uint64_t>(key)}));
  }
  drive(calls);
  for (int index = 0; index < 9; ++index) CHECK(data[index] == sum_from((index + index / 3) % 3, 6, 3));
}

TEST_CASE("a short reduction that differs from its peer's in any one field is a mismatch") {
  const auto differing = [](const std::function<Work(const Group&)>& other) {
    const ManualWorld world(2);
    const std::vector calls{world.ranks[0].all_reduce(filled(1)), other(world.ranks[1])};
    drive(calls);
    CHECK(code_of(calls[1]) == errc::mismatch);
    return outcome_of([&] { calls[0].wait(); });
  };
  CHECK_SAYS(differing([](const Group& peer) { return peer.all_reduce(filled(1, 5)); }), "mismatch", "count");
  CHECK_SAYS(differing([](const Group& peer) { return peer.all_reduce(Tensor::zeros({4}, DType::f64)); }), "mismatch",
             "dtype", "fast_path_test.cpp");
  CHECK_SAYS(differing([](const Group& peer) { return peer.all_reduce(filled(1), {.op = ReduceOp::max}); }), "mismatch",
             "max");
  CHECK_SAYS(differing([](const Group& peer) { return peer.broadcast(filled(1), 1); }), "mismatch", "broadcast");
}

TEST_CASE("the timeout of a short reduction names only the absent") {
  const ManualWorld world(3);
  const Work undriven = world.ranks[1].all_reduce(filled(1));
  const Work late = world.ranks[0].all_reduce(filled(1), {.timeout = 600ms});
  CHECK_SAYS(outcome_of([&] { late.wait(); }), "timeout {2}");
  CHECK(code_of(undriven) == errc::timeout);
}

TEST_CASE("on a busy loop, a short reduction that waits does not hold up another group's for long") {
  ManualWorld world(3);
  const Group stalled = world.ranks[0].new_group({0, 1}).wait();
  const Group sound = world.ranks[0].new_group({0, 2}).wait();
  const Group peer = world.ranks[2].new_group({0, 2}).wait();
  const Work theirs = peer.all_reduce(filled(1));
  const Work stuck = stalled.all_reduce(filled(1));
  const Work behind = sound.all_reduce(filled(1));
  int passes = 0;
  // Each rank has a handler on the loop, and a scheduler sleeps only after 48 rounds.
  for (; !behind.future().handle->is_done(); ++passes) {
    world.loop.run_one();
    std::this_thread::sleep_for(1ms);
  }
  CHECK(passes < 30);
}

TEST_CASE("dropping a short reduction aborts it if its memory is borrowed, and otherwise lets it finish") {
  const ManualWorld world(2);
  const Tensor owned = filled(1);
  world.ranks[0].all_reduce(owned);
  drive({world.ranks[1].all_reduce(filled(2))});
  drive({world.ranks[0].barrier(), world.ranks[1].barrier()});
  CHECK(holds(owned, 3));

  {
    Numbers borrowed = counting_from(0, 4);
    world.ranks[0].all_reduce(borrowed);
  }
  CHECK_SAYS(outcome_of(world.ranks[0].error()), "aborted {0}", "dropped the last handle");
}

/// Runs of short reductions, which each rank interrupts at moments of its own.
asio::awaitable<void> run_with_interruptions(Group world, unsigned seed) {
  std::minstd_rand shared(seed);
  std::minstd_rand own(seed * 31 + world.rank() + 1);
  for (int run = 0; run < 150; ++run) {
    std::vector<Numbers> data(1 + shared() % 12);
    std::vector<Work> calls;
    for (std::size_t call = 0; call < data.size(); ++call) {
      data[call] = counting_from(run + 100 * world.rank(), 1 + shared() % (call % 2 == 0 ? 12 : 1500));
      calls.push_back(world.all_reduce(data[call], {.key = shared() % 2}));
      if (shared() % 16 == 0) calls.push_back(world.barrier());
      if (own() % 16 == 0) static_cast<void>(world.counters());
      if (own() % 16 == 0) static_cast<void>(calls.front().ready());
      if (own() % 64 == 0) co_await pause_for(100us);
    }
    co_await when_all(calls);
    for (const Numbers& sum : data) CHECK((sum == sum_from(run, sum.size(), world.size())));
  }
}

TEST_CASE("short reductions are right wherever the fast path ends") {
  for (const Progress progress : {Progress::executor, Progress::thread}) {
    for (const int ranks : {1, 2, 3, 5}) {
      CAPTURE(ranks);
      on_ranks(ranks, [=](Group world) { return run_with_interruptions(std::move(world), ranks); },
               {.progress = progress});
    }
  }
}

}  // namespace
}  // namespace tutti::test
