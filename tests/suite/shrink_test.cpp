// Going on with fewer ranks. Deaths and partitions are tested with real processes, and in the simulator.
#include "suite/suite.hpp"

namespace tutti::test {
namespace {

TEST_CASE("shrinking a sound group keeps every rank, and lets each finish its last call") {
  in_each_world([](Group world) -> Task {
    Group group = co_await world.split(0, -world.rank(), {.name = "crew"});
    const std::vector<int> members = group.global_ranks();
    for (int round = 0; round < 3; ++round) {
      co_await try_out(group, {.kind = CallKind::broadcast, .rows = 200'000});
      CHECK(group.calls_completed() == 1);
      const Group old = group;
      group = co_await old.shrink();
      CHECK(group.global_ranks() == members);
      CHECK(group.name() == "crew");
      CHECK(group.resume_point() == 1);
      CHECK_SAYS(co_await ending_of(old.barrier()), "aborted", "has begun to shrink the group");
      const Group again = co_await old.shrink();
      CHECK(again == group);
      co_await old.close();
    }
  });
}

TEST_CASE("shrink leaves out the ranks that have closed, down to one") {
  in_world(4, [](Group world) -> Task {
    Group group = co_await world.split(0);
    while (group.size() > 1 && group.rank() > 0) {
      CHECK_SAYS(co_await ending_of(group.barrier()), "peer_lost {0}");
      const int size = group.size();
      group = co_await group.shrink();
      CHECK(group.size() == size - 1);
      CHECK(group.global_ranks().back() == 3);
      co_await try_out(group);
    }
    co_await group.close();
  });
}

TEST_CASE("an excluded rank is not waited for, and is refused when it comes") {
  in_world(4, [](Group world) -> Task {
    const Group group = co_await world.split(0);
    CHECK_REFUSED(invalid_argument, "exclude has 4", group.shrink({.exclude = std::array{4}}));
    co_await try_out(group);
    if (world.rank() > 0) {
      const std::optional<Error> error = co_await failure_of(group.barrier({.timeout = 1s}));
      // One member's list is enough.
      const std::vector<int> excluded = world.rank() == 2 && error ? error->ranks() : std::vector<int>();
      const Group rest = co_await group.shrink({.exclude = excluded, .timeout = 1h});
      CHECK(rest.global_ranks() == std::vector{1, 2, 3});
      CHECK(rest.resume_point() == 1);
      co_await try_out(rest);
    }
    co_await world.barrier();
    if (world.rank() > 0) co_return;
    const auto has_heard = [&] { return group.error().has_value(); };
    co_await comes_true(has_heard);
    CHECK_SAYS(co_await ending_of(group.shrink().work()), "aborted {0}", "voted out");
    const std::array itself{0};
    CHECK_SAYS(co_await ending_of(group.shrink({.exclude = itself}).work()), "aborted {0}", "voted out");
  });
}

TEST_CASE("a rank that excludes itself gets no group") {
  in_world(3, [](Group world) -> Task {
    const std::array leaver{1};
    const Group rest = co_await world.shrink({.exclude = leaver});
    CHECK(static_cast<bool>(rest) == (world.rank() != 1));
    if (rest) co_await try_out(rest);
  });
}

TEST_CASE("half of the ranks go on only with the lowest, and a failed shrink may be tried again") {
  for (const int parity : {0, 1}) {
    in_world(4, [&](Group world) -> Task {
      const Group group = co_await world.split(0);
      const bool is_early = world.rank() % 2 == parity;
      const std::array late{1 - parity, 3 - parity};
      if (is_early && parity == 0) {
        const Group half = co_await group.shrink({.exclude = late});
        CHECK(half.global_ranks() == std::vector{0, 2});
      } else if (is_early) {
        CHECK_SAYS(co_await ending_of(group.shrink({.exclude = late, .timeout = 200ms}).work()), "timeout {0, ",
                   "majority");
      }
      co_await world.barrier();
      if (parity == 0) co_return;
      const Group all = co_await group.shrink();
      co_await try_out(all);
    });
  }
}

TEST_CASE("a rank that does not come is left out in time, and the rest resume where all of them can") {
  in_world(3, [](Group world) -> Task {
    const Group group = co_await world.split(0);
    co_await try_out(group);
    co_await group.barrier({.key = 9});
    co_await try_out(group);
    co_await world.barrier();
    if (world.rank() < 2) {
      const Work pending = group.barrier();
      const Group rest = co_await group.shrink({.timeout = 2s});
      CHECK_SAYS(co_await ending_of(pending), "aborted");
      CHECK(group.calls_completed() == 2);
      CHECK(rest.resume_point() == 2);
      CHECK(rest.size() == 2);
      co_await try_out(rest);
    }
    co_await world.barrier();
  });
}

TEST_CASE("abort ends a shrink, and a closed group cannot shrink") {
  in_world(2, [](Group world) -> Task {
    const Group group = co_await world.split(0);
    if (world.rank() == 1) {
      const Work shrinking = group.shrink().work();
      group.abort("never mind");
      CHECK_SAYS(co_await ending_of(shrinking), "aborted {1}", "never mind");
      co_await group.close();
      CHECK_REFUSED(invalid_argument, "closed", group.shrink());
    }
    co_await world.barrier();
  });
}

}  // namespace
}  // namespace tutti::test
