// Making, naming and closing groups.
#include <malloc.h>

#include <algorithm>

#include "suite/suite.hpp"
#include "support/entries.hpp"

namespace tutti::test {
namespace {

/// Checks a group's members, as it reports them and as a collective finds them.
Task check_members(Group world, Group group, Ranks expected) {
  const std::vector<int>& members = expected;
  CHECK(static_cast<bool>(group) == (std::ranges::count(members, world.rank()) == 1));
  if (!group) co_return;
  CHECK(group.global_ranks() == members);
  CHECK(group.global_rank(group.rank()) == world.rank());
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto place = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    CHECK(group.group_rank(rank).value_or(group.size()) == place);
  }
  const std::array own{world.rank()};
  const Tensor gathered = co_await all_gather(own, group);
  CHECK(gathered.to_vector<int>() == members);
}

TEST_CASE("a group keeps the order of its list, and a bad list is refused") {
  in_world(4, [](Group world) -> Task {
    const Group backwards = co_await world.new_group({3, 2, 1, 0});
    co_await check_members(world, backwards, {3, 2, 1, 0});
    for (const CallKind kind : collective_kinds) co_await try_out(backwards, {.kind = kind, .root = 1});
    const Group nested = co_await backwards.new_group({2, 0});
    co_await check_members(world, nested, {1, 3});

    CHECK_REFUSED(invalid_argument, "rank 1 is listed twice", world.new_group({1, 0, 1}));
    CHECK_REFUSED(invalid_argument, "4 is not a rank", world.new_group({0, 4}));
    CHECK_REFUSED(invalid_argument, "-1 is not a rank", world.new_group({-1}));
    CHECK_REFUSED(invalid_argument, "at least one", world.new_group({}));
    CHECK_REFUSED(invalid_argument, "group_rank=4", backwards.global_rank(4));
    CHECK_REFUSED(invalid_argument, "empty", Group().barrier());
  });
}

TEST_CASE("only members create a group, and a later split still connects") {
  in_world(4, [](Group world) -> Task {
    if (world.rank() < 2) {
      const Group alone = co_await world.new_group({world.rank()});
      co_await check_members(world, alone, {world.rank()});
    }
    if (world.rank() > 0) {
      const Group most = co_await world.new_group({1, 2, 3});
      co_await check_members(world, most, {1, 2, 3});
    }
    const int parity = world.rank() % 2;
    const Group half = co_await world.split(parity);
    co_await check_members(world, half, {parity, parity + 2});
  });
}

TEST_CASE("split, equal sub-groups and enumerated ones") {
  in_world(6, [](Group world) -> Task {
    const int rank = world.rank();
    const Group keyed = co_await world.split(rank == 2 ? no_color : 9, -(rank / 2));
    co_await check_members(world, keyed, {4, 5, 3, 0, 1});

    const Group third = co_await world.new_subgroups(2);
    co_await check_members(world, third, {rank / 2 * 2, (rank / 2 * 2) + 1});
    CHECK_REFUSED(invalid_argument, "group_size=4", world.new_subgroups(4));
    CHECK_REFUSED(invalid_argument, "group_size=0", world.new_subgroups(0));

    const std::vector<std::vector<int>> lists{{5, 0, 2}, {1, 3}};
    const Group listed = co_await world.new_subgroups_by_enumeration(lists);
    co_await check_members(world, listed, lists[rank == 1 || rank == 3 ? 1 : 0]);
    CHECK_REFUSED(invalid_argument, "twice", world.new_subgroups_by_enumeration({{0, 1}, {1, 2}}));
  });
}

TEST_CASE("names, descriptions and local ranks") {
  in_world(2, [](Group world) -> Task {
    const Group named = co_await world.new_group({1, 0}, {.name = "tp", .description = "tensor parallel"});
    const Group first = co_await world.new_group({1, 0});
    const Group second = co_await world.new_group({1, 0});
    CHECK(world.name() == "world");
    CHECK(named.name() == "tp");
    CHECK(named.description() == "tensor parallel");
    CHECK(named.local_rank() == world.rank() - (has_hosts() ? world.route(world.rank()).host : 0));
    CHECK(first.name() != second.name());
    CHECK(first != second);
    const std::vector<std::string> names = co_await first.all_gather_object(first.name());
    CHECK(names[0] == names[1]);
  });
}

TEST_CASE("a group has its parent's backend, or its own") {
  in_world(3, [](Group world) -> Task {
    CHECK(world.backend() == backend_under_test());
    const std::vector<std::string> backends = real_backends();
    for (const std::string& backend : backends) {
      const Group group = co_await world.split(0, 0, {.backend = backend});
      const Group child = co_await group.new_group({2, 1, 0});
      CHECK(child.backend() == backend);
      co_await try_out(child);
      CHECK(child.counters().launches == (backend == "native" ? 0 : 1));
    }
    CHECK_REFUSED(invalid_argument, "'pigeon'", world.new_group({0, 1, 2}, {.backend = "pigeon"}));

    const Group confused = co_await world.new_group({0, 1, 2}, {.backend = backends[world.rank() % backends.size()]});
    CHECK_SAYS(co_await ending_of(confused.barrier()), backends.size() > 1 ? "mismatch" : "success");
  });
}

TEST_CASE("close drains pending calls, refuses new ones, and may be repeated") {
  in_world(3, [](Group world) -> Task {
    const Group group = co_await world.new_group({0, 1, 2});
    if (world.rank() == 2) co_await pause_for(20ms);
    const Attempt pending({.rows = 50'000}, group);
    co_await when_all(group.close(), group.close());
    CHECK(pending.work().ready());
    co_await pending.verify();
    CHECK_SAYS(co_await ending_of(group.barrier()), "invalid_argument", "closed");
    CHECK_REFUSED(invalid_argument, "closed", group.new_group({0}));
    co_await group.close();
    co_await try_out(world);
  });
}

TEST_CASE("a rank that closes fails only the calls that need it") {
  in_world(3, [](Group world) -> Task {
    const Group pair = co_await world.new_group({0, 1});
    if (world.rank() == 2) co_return;
    const Work from_leaver = world.recv(sample(0, {1}), 2).work();
    CHECK_SAYS(co_await ending_of(from_leaver), "peer_lost {2}");
    co_await try_out(pair);
    CHECK_SAYS(co_await ending_of(world.barrier()), "peer_lost {2}");
    co_await try_out(pair);
  });
}

TEST_CASE("close reports a failure that nobody has been told of") {
  in_world(2, [](Group world) -> Task {
    world.all_reduce(sample(0, {3 + world.rank()}));
    CHECK_SAYS(co_await ending_of(world.close()), "mismatch");
  });
}

/// The resources that this process holds.
struct ResourceUse {
  std::ptrdiff_t descriptors = entries_in("/proc/self/fd");
  std::ptrdiff_t threads = entries_in("/proc/self/task");
  /// Always 0 under AddressSanitizer, which looks for leaks itself.
  std::size_t heap_bytes = ::mallinfo2().uordblks + ::mallinfo2().hblkhd;
};

Task cycle_groups(Group world, int count) {
  // Other backends connect each group that they serve, which takes too long to do every time.
  const int period = world.backend() == "native" ? 1 : 250;
  for (int i = 0; i < count; ++i) {
    Group group;
    if (i % 10 == 0) group = co_await world.split(0);
    if (i % 10 != 0) group = co_await world.new_group({1, 0});
    std::array value{i + world.rank()};
    if (i % period == 0) co_await group.all_reduce(value);
    if (i % period == 0) CHECK(value[0] == (2 * i) + 1);
    if (i % 7 != 0) co_await group.close();
  }
  const auto is_forgotten = [&] { return world.counters().known_groups == 1; };
  co_await comes_true(is_forgotten);
  CHECK(world.counters().known_groups == 1);
  co_await world.barrier();
}

TEST_CASE("10,000 groups, closed or dropped, leave nothing behind") {
  const auto program = [](Group world) -> Task {
    co_await cycle_groups(world, 500);
    const ResourceUse before;
    // A queue's capacity grows when its thread happens to lag, but a leak shows in every part.
    std::ptrdiff_t least_growth = std::numeric_limits<std::ptrdiff_t>::max();
    for (int part = 0; part < 4; ++part) {
      const std::size_t start = ResourceUse().heap_bytes;
      co_await cycle_groups(world, 2'500);
      least_growth = std::min(least_growth, static_cast<std::ptrdiff_t>(ResourceUse().heap_bytes - start));
    }
    const auto is_back = [&] {
      const ResourceUse now;
      return now.descriptors <= before.descriptors && now.threads <= before.threads;
    };
    co_await comes_true(is_back);
    const ResourceUse after;
    CHECK(after.descriptors <= before.descriptors);
    CHECK(after.threads <= before.threads);
    CHECK(least_growth <= 40'000);  // 8 bytes for each group on each rank.
    co_await world.barrier();
    CHECK(world.counters().early_bytes == 0);
  };
  in_world(2, program, {.trace_calls = 100});  // The first cycles fill the flight recorder.
}

TEST_CASE("an open native group costs no descriptor and no thread" * doctest::test_suite("once")) {
  on_ranks(3, [](Group world) -> Task {
    co_await world.barrier();
    const ResourceUse before;
    std::vector<Group> groups(100);
    for (Group& group : groups) {
      group = co_await world.new_group({2, 0, 1});
      co_await try_out(group);
    }
    const ResourceUse after;
    CHECK(after.descriptors <= before.descriptors);
    CHECK(after.threads <= before.threads);
    CHECK(world.counters().known_groups == 101);
    co_await world.barrier();
  });
}

}  // namespace
}  // namespace tutti::test
