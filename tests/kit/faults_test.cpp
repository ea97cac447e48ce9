#include <tutti/init.hpp>

#include <atomic>

#include "kit/outcome.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

TEST_SUITE_BEGIN("faults");

TEST_CASE("the survivors go on") {
  tutti::testing::run(3, [](tutti::Group world) -> asio::awaitable<void> {
    if (world.rank() == 0) co_await tutti::testing::kill(world, 0);
    CHECK_THROWS_AS(co_await world.barrier(), tutti::Error);
    const tutti::Group survivors = co_await world.shrink();
    CHECK(survivors.size() == 2);
  });
}

TEST_CASE("a rank that is killed in a call is lost to every group, as a dead one is") {
  for (const Progress progress : {Progress::executor, Progress::thread}) {
    std::atomic<int> ready = 0;
    std::atomic<int> survivors = 0;
    const auto program = [&](Group world) -> Task {
      const Group reversed = co_await world.new_group({3, 2, 1, 0});
      std::vector<int> values{1};
      // A rank that closed or aborted would announce this call's failure.
      const Work unmatched = world.rank() == 2 ? world.all_reduce(values, {.key = 7}) : Work();
      ++ready;
      while (world.rank() == 0 && ready < 4) co_await await_timer(world, 1ms);
      if (world.rank() == 0) co_await testing::kill(reversed, 1);
      if (world.rank() == 2) {
        co_await ending_of(unmatched);
        FAIL("a dead rank ran on");
      }
      CHECK_SAYS(co_await ending_of(world.barrier()), "peer_lost {2}", "died");
      CHECK_SAYS(co_await ending_of(reversed.barrier()), "peer_lost {1}", "died");
      const Group rest = co_await world.shrink();
      CHECK(rest.global_ranks() == std::vector{0, 1, 3});
      co_await rest.all_reduce(values);
      CHECK(values[0] == 3);
      ++survivors;
    };
    testing::run(4, program, {.init = {.progress = progress}});
    CHECK(survivors == 3);
  }
}

TEST_CASE("a death that the program does not expect fails the run") {
  const auto program = [](Group world) -> Task {
    if (world.rank() == 1) co_await testing::kill(world, 1);
    co_await world.barrier();
  };
  CHECK_SAYS(report_of(2, program), "rank 0 of 2 threw", "rank 1", "died");
}

TEST_CASE("a killed rank's objects are destroyed, and a rank that has ended is left alone") {
  std::weak_ptr<int> watched;
  testing::run(2, [&](Group world) -> Task {
    const auto owned = std::make_shared<int>();
    if (world.rank() == 1) {
      watched = owned;
      co_await testing::kill(world, 1);
    }
    co_await ending_of(world.barrier());
    co_await testing::kill(world, 1);
    CHECK(watched.expired());
    co_await testing::delay(world, 1, 1h);
  });
}

TEST_CASE("a delayed rank holds the others up, and is no deadlock") {
  for (const int asker : {0, 1}) {
    const auto program = [asker](Group world) -> Task {
      const auto start = std::chrono::steady_clock::now();
      if (world.rank() == asker) co_await testing::delay(world, 1, 300ms);
      // Rank 1 may have made the first call before its delay.
      for (int calls = 0; calls < 2; ++calls) co_await world.barrier();
      if (world.rank() == asker) CHECK(std::chrono::steady_clock::now() - start >= 300ms);
    };
    testing::run(2, program, {.deadlock_after = 200ms});
  }
}

TEST_CASE("faults refuse bad arguments") {
  const auto report_after = [](const std::function<Task(Group)>& fault) { return report_of(1, fault); };
  CHECK_SAYS(report_after([](Group world) { return testing::kill(world, 1); }), "rank 0", "testing::kill: rank=1");
  CHECK_SAYS(report_after([](Group world) { return testing::delay(world, -1, 1s); }), "rank 0", "rank=-1");
  CHECK_SAYS(report_after([](Group world) { return testing::delay(world, 0, -1s); }), "rank 0", "time=-1 s");
  const auto outside = [](Group world) -> Task {
    CHECK_THROWS_WITH(co_await testing::kill(world, 0), doctest::Contains("only on a rank of testing::run"));
  };
  CHECK(tutti::run(outside, {.rank = 0, .world_size = 1}) == 0);
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
