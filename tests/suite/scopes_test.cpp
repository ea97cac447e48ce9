// Scopes: requests that fail alone.
#include <malloc.h>

#include <algorithm>
#include <limits>
#include <random>

#include "suite/suite.hpp"
#include "support/entries.hpp"

namespace tutti::test {
namespace {

Task check_own_sum(Group scope, std::uint64_t id) {
  std::array sum{id};
  co_await scope.all_reduce(sum);
  CHECK(sum[0] == id * scope.size());
}

TEST_CASE("scopes match by id in any order, and take every collective") {
  in_each_world([](Group world) -> Task {
    std::vector<std::uint64_t> ids{0, 1, 2, 77, std::uint64_t{1} << 63U, std::numeric_limits<std::uint64_t>::max()};
    std::ranges::shuffle(ids, std::mt19937(world.rank()));
    std::vector<std::array<std::uint64_t, 1>> sums(ids.size());
    std::vector<Work> calls;
    for (std::size_t index = 0; index < ids.size(); ++index) {
      sums[index] = {ids[index]};
      calls.push_back(world.scope(ids[index]).all_reduce(sums[index]));
    }
    co_await when_all(calls);
    for (std::size_t index = 0; index < ids.size(); ++index) CHECK(sums[index][0] == ids[index] * world.size());

    const Group scope = world.scope(5, {.timeout = 50s});
    CHECK(scope.name() == "world#5");
    CHECK(scope.global_ranks() == world.global_ranks());
    CHECK(scope.timeout() == 50s);
    CHECK(world.scope(6, {.name = "login"}).name() == "login");
    for (const CallKind kind : collective_kinds) co_await try_out(scope, {.kind = kind});
    co_await check_own_sum(scope.scope(5), 9);
    co_await try_out(co_await scope.split(0));
  });
}

TEST_CASE("a scope needs no thread, descriptor or launch of the backend") {
  in_world(2, [](Group world) -> Task {
    co_await try_out(world);
    co_await check_own_sum(world.scope(0), 1);
    const auto resources = [] { return entries_in("/proc/self/task") + entries_in("/proc/self/fd"); };
    const auto before = resources();
    std::vector<Group> scopes;
    for (std::uint64_t id = 1; id <= 100; ++id) co_await check_own_sum(scopes.emplace_back(world.scope(id)), id);
    CHECK(resources() <= before);
    CHECK(scopes.back().counters().launches == 0);
    CHECK(scopes.back().backend() == "native");
  });
}

TEST_CASE("each way of failing ends one scope on every rank, and nothing else") {
  in_world(3, [](Group world) -> Task {
    const bool is_odd = world.rank() == 2;
    const Group healthy = world.scope(0);
    std::vector<float> data(100'000);

    const Group differing = world.scope(1);
    const std::span part = std::span(data).first(is_odd ? 1 : 2);
    CHECK_SAYS(co_await ending_of(differing.all_reduce(part)), "mismatch {", "in 'world#1'");

    const Group cancelled = world.scope(2);
    if (is_odd) cancelled.abort("the client hung up");
    CHECK_SAYS(co_await ending_of(cancelled.all_reduce(data)), "aborted {2}", "the client hung up");

    if (!is_odd) {
      const Group skipped = world.scope(3, {.timeout = 600ms});
      CHECK_SAYS(co_await ending_of(skipped.barrier()), "timeout {", "the scope's 0.6 s", "never made");
    }

    Group dropped = world.scope(4);
    if (is_odd) dropped = {};
    if (!is_odd) CHECK_SAYS(co_await ending_of(dropped.all_reduce(data)), "aborted {2}", "dropped or closed the scope");

    const Group abandoned = world.scope(5);
    if (is_odd) abandoned.all_reduce(data);
    co_await abandoned.ended();
    CHECK_SAYS(outcome_of(abandoned.error()), "aborted {2}", "dropped the last handle");

    co_await check_own_sum(healthy, 7);
    co_await try_out(world);
    CHECK(!world.error());
  });
}

TEST_CASE("a group that is made from a scope fails with it, and leaves no record that waits for a peer") {
  in_world(3, [](Group world) -> Task {
    const Group scope = world.scope(0);
    const Group pair = co_await scope.new_group({1, 2});
    if (pair) co_await check_own_sum(pair, 4);
    co_await world.barrier();
    if (world.rank() == 0) scope.abort("the client hung up");
    if (pair) co_await pair.ended();
    if (pair) CHECK_SAYS(outcome_of(pair.error()), "aborted", "the client hung up");

    for (std::uint64_t id = 1; id <= 100 && world.rank() == 0; ++id) co_await world.scope(id).new_group({0, 1});
    if (world.rank() == 0) CHECK(world.counters().known_groups <= 3);
    co_await world.barrier();
  });
}

TEST_CASE("a rank that opens a scope after it has failed gets the cause, and none of its data") {
  in_world(2, [](Group world) -> Task {
    co_await world.barrier();
    for (std::uint64_t id = 0; id < 200; ++id) {
      std::array sum{id};
      if (world.rank() == 0) {
        const Group scope = world.scope(id);
        const Work work = scope.all_reduce(sum);
        scope.abort("too slow");
        CHECK_SAYS(co_await ending_of(work), "aborted {0}");
        co_await world.send(sum, 1);
      } else {
        co_await world.recv(sum, 0);
        CHECK_SAYS(co_await ending_of(world.scope(id).all_reduce(sum)), "aborted {0}", "too slow");
      }
    }
  });
}

TEST_CASE("a message waits for a rank that opens its scope after the sender has closed it") {
  in_world(2, [](Group world) -> Task {
    std::array value{world.rank() == 0 ? 42 : 0};
    if (world.rank() == 0) co_await world.scope(1).send(value, 1);
    co_await world.barrier();
    if (world.rank() == 0) co_return;
    const Group scope = world.scope(1);
    co_await scope.recv(value, 0);
    CHECK(value[0] == 42);
    CHECK_SAYS(co_await ending_of(scope.recv(value, 0).work()), "aborted {0}", "dropped or closed the scope");
    CHECK_SAYS(outcome_of(scope.error()), "aborted {0}");
  });
}

TEST_CASE("a message that nobody receives is dropped at its scope's deadline") {
  in_world(2, [](Group world) -> Task {
    std::array value{1};
    if (world.rank() == 0) co_await world.scope(1, {.timeout = 1s}).send(value, 1);
    do {
      co_await pause_for(10ms);
      co_await world.barrier();
      value[0] = static_cast<int>(world.counters().known_groups);
      co_await world.broadcast(value, 1);
    } while (value[0] > 1);
    if (world.rank() == 0) co_return;
    CHECK(world.counters().early_bytes == 0);
    CHECK_SAYS(outcome_of(world.scope(1).error()), "aborted {1}", "long after");
  });
}

TEST_CASE("a scope's timeout covers all of it") {
  in_world(1, [](Group world) -> Task {
    const Group idle = world.scope(1, {.timeout = 30ms});
    co_await pause_for(40ms);
    CHECK_SAYS(co_await ending_of(idle.barrier({.timeout = 1h})), "timeout {0}", "the scope's 0.03 s ran out");

    const Group watched = world.scope(2, {.timeout = 30ms});
    co_await watched.ended();
    CHECK_SAYS(outcome_of(watched.error()), "timeout {0}");

    const Group finished = world.scope(3, {.timeout = 30ms});
    co_await pause_for(40ms);
    CHECK(co_await ending_of(finished.close()) == "success");
  });
  in_world(2, [](Group world) -> Task {
    std::array value{0};
    const Group scope = world.scope(1, {.timeout = world.rank() == 0 ? 1s : 1h});
    if (world.rank() == 0) {
      CHECK_SAYS(co_await ending_of(scope.recv(value, 1, {.timeout = 1ms}).work()), "timeout", "after 0.001 s");
      CHECK_SAYS(co_await ending_of(scope.recv(value, 1, {.timeout = 1h}).work()), "timeout", "the scope's 1 s");
    }
    co_await scope.ended();
    CHECK_SAYS(outcome_of(scope.error()), "timeout");

    const Group late = world.scope(2, {.timeout = world.rank() == 0 ? 1ms : 1h});
    if (world.rank() == 0) co_await pause_for(50ms);
    CHECK_SAYS(co_await ending_of(late.all_reduce(value)), "timeout {0}");
  });
}

TEST_CASE("an id serves once, and other misuse of a scope is refused") {
  in_world(2, [](Group world) -> Task {
    Group first = world.scope(1);
    CHECK_REFUSED(invalid_argument, "the id 1 has been used in 'world'", world.scope(1));
    co_await check_own_sum(first, 1);
    CHECK_REFUSED(unsupported, "a scope cannot shrink", first.shrink());
    first = {};
    for (std::uint64_t id = 2; id < 40'000; ++id) std::ignore = world.scope(id);
    CHECK_REFUSED(invalid_argument, "has been used", world.scope(1));
    // This id would give the scope the world's own context.
    CHECK_REFUSED(invalid_argument, "has been used", world.scope(10142033978421196216U));
    CHECK_REFUSED(invalid_argument, "timeout must be positive", world.scope(0, {.timeout = 0s}));

    const Group other = co_await world.new_group({0, 1});
    const Group same_id = other.scope(1);
    co_await other.close();
    CHECK_REFUSED(invalid_argument, "closed", other.scope(2));
    co_await check_own_sum(same_id, 3);
  });
}

TEST_CASE("a rank that never opens its peer's scopes keeps a bounded record of them") {
  in_world(2, [](Group world) -> Task {
    constexpr std::uint64_t scopes = 20'000;
    co_await world.barrier();
    for (std::uint64_t id = 0; id < scopes && world.rank() == 0; ++id) {
      const Group scope = world.scope(id);
      if (id >= scopes / 2) continue;
      const Work work = scope.all_reduce(Tensor::zeros({64}, DType::f32));
      scope.abort();
      CHECK_SAYS(co_await ending_of(work), "aborted");
    }
    co_await world.barrier();
    if (world.rank() == 1) {
      CHECK(world.counters().known_groups <= 1 + 8192 + 1024);
      CHECK(co_await comes_true([&] { return world.counters().early_bytes == 0; }));
      for (const std::uint64_t id : {std::uint64_t{0}, (scopes / 2) - 1, scopes / 2, scopes - 1}) {
        CHECK_SAYS(co_await ending_of(world.scope(id).barrier()), "aborted");
      }
    }
    // Rank 0 sends nothing until rank 1 has looked, since the data of its next call would count as early.
    std::array has_looked{1};
    const Work word = world.rank() == 1 ? world.send(has_looked, 0) : world.recv(has_looked, 1).work();
    co_await word;
    co_await check_own_sum(world.scope(scopes), 1);
  });
}

TEST_CASE("a rank with no call pending does not pile up word of failed scopes" * doctest::test_suite("once")) {
  std::atomic<bool> is_done = false;
  in_world(2, [&is_done](Group world) -> Task {
    while (world.rank() == 1 && !is_done) co_await pause_for(1ms);
    if (world.rank() == 1) co_return;
    const std::string reason(1000, 'x');
    const auto heap_bytes = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
    const std::size_t before = heap_bytes();
    const auto is_bounded = [&] { return heap_bytes() < before + (std::size_t{12} << 20); };
    for (std::uint64_t id = 0; id < 20'000; ++id) {
      world.scope(id).abort(reason);
      if (id % 500 == 0) co_await pause_for(5ms);  // The link keeps any buffer that it grows while its peer is behind.
    }
    CHECK(co_await comes_true(is_bounded));
    is_done = true;
  });
}

TEST_CASE("a rank that exits in order fails only the calls of a scope that need it") {
  in_world(3, [](Group world) -> Task {
    co_await world.barrier();
    if (world.rank() == 2) co_return;
    CHECK_SAYS(co_await ending_of(world.scope(1).barrier()), "peer_lost {2}", "closed all its groups");
    co_await pause_for(50ms);
    const Group scope = world.scope(2);
    const Tensor message = Tensor::zeros({1'000'000}, DType::f32);
    const Work work = world.rank() == 0 ? scope.send(message, 1) : scope.recv(message, 0).work();
    CHECK(co_await ending_of(work) == "success");
  });
}

TEST_CASE("scopes of a fake world finish at once" * doctest::test_suite("once")) {
  const Group world = init(no_loop, {.rank = 1, .world_size = 4, .backend = "fake"}).wait();
  const Group scope = world.scope(3);
  scope.barrier().wait();
  CHECK(scope.rank() == 1);
  CHECK(scope.backend() == "fake");
}

}  // namespace
}  // namespace tutti::test
