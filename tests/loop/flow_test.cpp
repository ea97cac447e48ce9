// Keeping data flowing: back-pressure, the progress thread and the gradient bucketer.

#include "support/pair.hpp"

#include <asio/use_future.hpp>
#include <numeric>
#include <random>

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

constexpr int max_pending = 8;

TEST_CASE("one call past max_pending fails the group on every rank") {
  on_each_backend([](InitOptions options) {
    options.max_pending = max_pending;
    const Pair pair(options);
    const auto [other, peer_other] = pair.new_group();
    std::vector<Work> calls{pair.peer.barrier({.key = 1})};
    for (int call = 0; call < max_pending; ++call) calls.push_back(pair.world.barrier());
    const Work bystander = other.barrier();
    CHECK(!pair.world.error());
    calls.push_back(pair.world.barrier());
    for (const Work& call : calls) CHECK(code_of(call) == errc::exhausted);
    const Error theirs = pair.peer.error().value();
    CHECK(theirs.ranks() == std::vector{0});
    CHECK(theirs.message().find("max_pending") != std::string::npos);
    peer_other.barrier();
    CHECK(!code_of(bystander));
  });
}

TEST_CASE("ended() waits for a failure, a shrink or a close, and for nothing else") {
  on_each_setup([](InitOptions options) {
    const Pair pair(options);
    const auto [aborted, peer_aborted] = pair.new_group();
    const auto [shrunk, peer_shrunk] = pair.new_group();
    const std::array ends{pair.world.ended(), aborted.ended(), shrunk.ended()};
    pair.peer.barrier();
    pair.world.barrier().wait();
    CHECK(std::ranges::none_of(ends, &Work::ready));

    peer_aborted.abort();
    CHECK(!code_of(ends[1]));
    CHECK(aborted.error().value().code() == errc::aborted);
    CHECK(aborted.ended().ready());

    const Async<Group> theirs = peer_shrunk.shrink();
    CHECK(!code_of(ends[2]));
    CHECK(shrunk.shrink().wait().size() == 2);
    CHECK(theirs.wait().size() == 2);

    CHECK(!ends[0].ready());
    CHECK(!code_of(pair.world.close()));
    CHECK(ends[0].ready());
    CHECK(pair.world.ended().ready());
  });
}

TEST_CASE("room() waits for calls to finish, and ends with a timeout or the group's failure") {
  on_each_setup([](InitOptions options) {
    options.max_pending = max_pending;
    const Pair pair(options);
    for (int call = 0; call < max_pending / 2; ++call) {
      CHECK(pair.world.room().ready());
      pair.world.barrier();
    }
    Work first = pair.world.room();
    const Work second = pair.world.room();
    CHECK(!first.ready());
    pair.peer.barrier();
    CHECK(!code_of(first));
    CHECK(!second.ready());
    first = {};
    CHECK(!code_of(second));

    const Work doomed = pair.world.room();
    pair.world.set_timeout(5ms);
    CHECK(code_of(pair.world.room()) == errc::timeout);
    CHECK(!pair.world.error());
    pair.peer.abort();
    CHECK(code_of(doomed) == errc::aborted);
  });
}

constexpr int calls_per_caller = 10;

/// Starts sums without waiting for them, so that only `room` holds it back.
asio::awaitable<void> flood(Group world, std::vector<AsyncTensor>* sums) {
  for (int call = 0; call < calls_per_caller; ++call) {
    co_await world.room();
    sums->push_back(all_reduce(filled(1 + world.rank()), world));
  }
}

TEST_CASE("room() keeps many callers within max_pending") {
  on_each_setup([](InitOptions options) {
    options.max_pending = max_pending;
    const auto rank = [](const InitOptions& own) {
      constexpr int callers = 12;
      asio::io_context loop;
      const Group world = init(loop.get_executor(), own).wait();
      std::vector<std::vector<AsyncTensor>> sums(callers);
      if (world.rank() == 0) {
        for (std::vector<AsyncTensor>& list : sums) spawn(world.executor(), flood(world, &list));
      } else {
        std::vector<std::jthread> threads;
        threads.reserve(callers);
        for (std::vector<AsyncTensor>& list : sums) {
          threads.emplace_back([&] {
            while (list.size() < calls_per_caller) {
              const Work place = world.room();
              if (code_of(place)) return;
              list.push_back(all_reduce(filled(2), world));
            }
          });
        }
      }
      loop.run();
      for (const std::vector<AsyncTensor>& list : sums) {
        CHECK(std::ranges::count_if(list, [](const AsyncTensor& sum) { return holds(sum, 3); }) == calls_per_caller);
      }
    };
    on_threads(2, rank, options);
  });
}

TEST_CASE("with Progress::thread, a large operation finishes while its callers never enter the library") {
  on_each_setup([](const InitOptions& options) {
    constexpr std::int64_t count = 1 << 21;
    const Pair pair(options);
    const Tensor mine = filled(1, count);
    const Tensor theirs = filled(2, count);
    // No loop runs, and waiting for a std::future drives nothing.
    const std::future<void> my_end = pair.world.all_reduce(mine).async_wait(asio::use_future);
    const std::future<void> their_end = pair.peer.all_reduce(theirs).async_wait(asio::use_future);
    if (options.progress == Progress::executor) {
      CHECK(my_end.wait_for(50ms) == std::future_status::timeout);
      pair.run();
    }
    REQUIRE(my_end.wait_for(1min) == std::future_status::ready);
    REQUIRE(their_end.wait_for(1min) == std::future_status::ready);
    CHECK((holds(mine, 3) && holds(theirs, 3)));
  });
}

TEST_CASE("a bucket starts once it and those before it are ready") {
  on_each_backend([](const InitOptions& options) {
    const Pair pair(options);
    const auto gradients = [](std::int64_t value) {
      return std::vector{filled(value, 10), filled(value, 10), filled(value, 100), filled(value, 1),
                         Tensor::zeros({1}, DType::f32)};
    };
    const std::vector<Tensor> mine = gradients(1);
    GradientBucketer bucketer(pair.world, mine, {.bucket_bytes = 160});
    GradientBucketer peer_bucketer(pair.peer, gradients(5), {.bucket_bytes = 160});
    CHECK(bucketer.bucket_count() == 4);
    const Work theirs = peer_bucketer.finish();

    bucketer.mark_ready(2);
    bucketer.mark_ready(0);
    CHECK(pair.world.counters().calls == 0);
    CHECK(code_of([&] { bucketer.mark_ready(0); }) == errc::invalid_argument);
    CHECK(code_of([&] { bucketer.mark_ready(5); }) == errc::invalid_argument);
    bucketer.mark_ready(1);
    CHECK(pair.world.counters().calls == 2);
    pair.run();
    CHECK((holds(mine[0], 3) && holds(mine[1], 3) && holds(mine[2], 3) && holds(mine[3], 1)));
    CHECK(!code_of(when_all(bucketer.finish(), theirs)));
    CHECK(holds(mine[3], 3));
    CHECK(pair.world.counters().calls == 4);
  });
}

TEST_CASE("a bucketer refuses a bad size, and finds gradients that differ between ranks") {
  const Pair pair;
  CHECK(code_of([&] { GradientBucketer(pair.world, filled(1), {.bucket_bytes = 0}).finish(); }) ==
        errc::invalid_argument);
  CHECK(!code_of(GradientBucketer(pair.world, {}).finish()));
  GradientBucketer(pair.peer, std::vector{filled(1, 3), filled(1, 5)}).finish();
  CHECK(code_of(GradientBucketer(pair.world, std::vector{filled(1, 5), filled(1, 3)}).finish()) == errc::mismatch);
}

asio::awaitable<void> train(Group world) {
  std::mt19937 shared(1);
  std::mt19937 own(2 + world.rank());
  std::vector<std::vector<float>> gradients(40);
  for (std::vector<float>& gradient : gradients) gradient.resize(shared() % 3000);
  GradientBucketer bucketer(world, gradients, {.bucket_bytes = 16 << 10});
  std::vector<std::size_t> order(gradients.size());
  std::iota(order.begin(), order.end(), 0);
  for (int step = 0; step < 4; ++step) {
    std::ranges::shuffle(order, own);
    for (const std::size_t index : order) {
      std::ranges::fill(gradients[index], static_cast<float>(100 * index + step + world.rank()));
      if (own() % 10 != 0) bucketer.mark_ready(index);
    }
    co_await bucketer.finish();
    for (const std::size_t index : order) {
      CHECK(gradients[index] == std::vector(gradients[index].size(), static_cast<float>(100 * index + step + 1)));
    }
  }
}

TEST_CASE("a bucketer averages step after step, whatever order each rank marks its gradients in") {
  on_each_setup([](const InitOptions& options) { on_ranks(3, train, options); });
}

}  // namespace
}  // namespace tutti::test
