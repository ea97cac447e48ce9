// Groups that go on without some of their ranks.
#include <fmt/ranges.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <numeric>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

Task check_sum(Group group) {
  const Tensor bytes = Tensor::empty({200'003}, DType::u8);
  const std::vector<int>& members = group.global_ranks();
  fill_pattern(bytes, members[group.rank()] + 1);
  co_await group.all_reduce(bytes);
  expect(has_pattern(bytes, std::reduce(members.begin(), members.end(), group.size())), "the members' sum");
}

Task check_survivors(Group rest, std::vector<int> expected) {
  expect(rest.global_ranks() == expected, fmt::format("{} to go on, but got {}", expected, rest.global_ranks()));
  co_await check_sum(rest);
}

Task expect_voted_out(Group group) {
  const Error error = co_await expect_failure(group.shrink().work(), errc::aborted, {group.rank()});
  expect(error.message().find("voted out") != std::string::npos, fmt::format("a refusal, but got {}", error.what()));
}

/// The lowest rank dies, again and again, until one is left.
Task dwindle(Group group) {
  co_await check_sum(group);
  while (group.size() > 1) {
    co_await meet(group, fmt::format("summed on {}", group.size()));
    if (group.rank() == 0) std::raise(SIGKILL);
    co_await expect_failure(group.barrier(), errc::peer_lost, {0});
    const std::vector<int> others(group.global_ranks().begin() + 1, group.global_ranks().end());
    group = co_await group.shrink();
    expect(group.resume_point() == 1, "to resume after the sum");
    co_await check_survivors(group, others);
  }
  report("done");
}

/// Rank 0 dies. So does rank 1, which would lead the vote, once the rest are waiting for it.
Task die_meanwhile(Group world, bool votes_first) {
  co_await check_sum(world);
  co_await meet(world, "summed");
  if (world.rank() == 0) std::raise(SIGKILL);
  co_await expect_failure(world.barrier(), errc::peer_lost, {0});
  Async<Group> shrinking;
  if (world.rank() != 1) shrinking = world.shrink();
  co_await meet(world, "shrinking", 1);
  if (world.rank() == 1) {
    if (votes_first) shrinking = world.shrink();
    std::raise(SIGKILL);
  }
  Group rest = co_await shrinking;
  if (votes_first && rest.global_rank(0) == 1) {  // It was chosen before its death was known.
    co_await expect_failure(rest.barrier(), errc::peer_lost, {0});
    rest = co_await rest.shrink();
  }
  std::vector<int> others(world.size() - 2);
  std::iota(others.begin(), others.end(), 2);
  co_await check_survivors(rest, others);
  report("done");
}

/// Rank 1 is frozen, and wakes as the others exit. Their absence must not let it go on alone.
Task vote_out_the_frozen(Group world) {
  const std::vector<pid_t> pids = co_await world.all_gather_object(::getpid());
  co_await check_sum(world);
  co_await meet(world, "summed");
  if (world.rank() == 1) {
    std::raise(SIGSTOP);
    co_await expect_voted_out(world);
  } else {
    const auto is_frozen = [&] { return is_stopped(pids[1]); };
    co_await until(is_frozen, "rank 1 to freeze");
    const Error error = co_await expect_failure(world.barrier({.timeout = 1s}), errc::timeout, {1});
    std::vector<int> others = world.global_ranks();
    std::erase(others, 1);
    const Group rest = co_await world.shrink({.exclude = error.ranks()});
    co_await check_survivors(rest, others);
    ::kill(pids[1], SIGCONT);
  }
  report("done");
}

/// Rank 3 of a 2x2 mesh dies. Rank 0 shares no group with it, and waits in its row for a rank that has given up.
Task recover_on_a_mesh(Group world) {
  const DeviceMesh mesh(world, {2, 2}, {"dp", "tp"});
  const Group& column = mesh.group("dp");
  const Group scope = world.scope(1);
  co_await check_sum(column);
  co_await meet(world, "summed");
  if (world.rank() == 3) std::raise(SIGKILL);
  if (world.rank() == 0) {
    co_await expect_failure(mesh.group("tp").barrier(), errc::aborted, {});
  } else if (world.rank() == 1) {
    const Error error = co_await expect_failure(column.barrier(), errc::peer_lost, {1});
    expect(error.global_ranks() == std::vector{3} && error.group() == column.name(), "the world's rank");
    expect(error.message().find("world rank 3 has died") != std::string::npos, error.message());
    std::ofstream("noticed") << '.';
  } else {
    co_await scope.ended();
    // The shrink aborts rank 1's column, which must have seen the death by then.
    const auto has_noticed = [] { return std::filesystem::exists("noticed"); };
    co_await until(has_noticed, "rank 1 to notice");
  }
  const Group rest = co_await world.shrink({.with_subgroups = true});
  const std::vector<int> survivors{0, 1, 2};
  co_await check_survivors(rest, survivors);
  co_await check_sum(rest.scope(1));
  report("done");
}

/// A death fails the scopes that are pending, those that are idle, and those that are opened later.
Task die_among_scopes(Group world) {
  const Group idle = world.scope(0);
  std::vector<Work> calls;
  for (int id = 1; id <= 20 && world.rank() > 0; ++id) calls.push_back(world.scope(id).barrier());
  co_await meet(world, "called");
  if (world.rank() == 0) std::raise(SIGKILL);
  for (const Work& call : calls) co_await expect_failure(call, errc::peer_lost, {0});
  co_await idle.ended();
  co_await expect_failure(idle.barrier(), errc::peer_lost, {0});
  co_await expect_failure(world.scope(21).barrier(), errc::peer_lost, {0});
  report("done");
}

/// Scopes go on failing on rank 0 while rank 1 is frozen, and the news for that must not pile up.
Task fail_scopes_of_the_frozen(Group world) {
  const std::vector<pid_t> pids = co_await world.all_gather_object(::getpid());
  if (world.rank() == 1) {
    std::raise(SIGSTOP);
  } else {
    const auto is_frozen = [&] { return is_stopped(pids[1]); };
    co_await until(is_frozen, "rank 1 to freeze");
    const auto heap_bytes = [] { return ::mallinfo2().uordblks + ::mallinfo2().hblkhd; };
    const std::size_t before = heap_bytes();
    const std::string reason(2000, 'x');
    for (int id = 1; id <= 20'000; ++id) world.scope(id).abort(reason);
    expect(heap_bytes() < before + (std::size_t{16} << 20), "bounded memory");
    ::kill(pids[1], SIGCONT);
  }
  co_await check_sum(world.scope(0));
  report("done");
}

void run_nft(const std::string& commands) {
  expect(std::system(fmt::format("nft '{}'", commands).c_str()) == 0, "nft to take " + commands);
}

/// Rank N is on host N % 3 of tests/hosts/on_hosts.sh. Host 0 is cut off, and later joined again.
Task partition(Group world) {
  std::vector<int> own_side;
  std::vector<int> far_side;
  for (const int rank : world.global_ranks()) {
    ((rank % 3 == 0) == (world.rank() % 3 == 0) ? own_side : far_side).push_back(rank);
  }
  co_await check_sum(world);
  co_await meet(world, "summed");
  if (world.rank() == 0) {
    run_nft(
        "add table inet cut; add chain inet cut in { type filter hook input priority 0; }; "
        "add chain inet cut out { type filter hook postrouting priority 0; }; "
        "add rule inet cut in iifname eth0 drop; add rule inet cut out oifname eth0 drop");
  }
  const auto start = std::chrono::steady_clock::now();
  co_await meet(world, "cut");
  co_await expect_failure(world.all_reduce(Tensor::zeros({100'000}, DType::f32), {.timeout = 1s}), errc::timeout,
                          far_side);
  expect(std::chrono::steady_clock::now() - start >= 1s, "no timeout before the deadline");

  const bool goes_on = own_side.size() == far_side.size() ? own_side[0] == 0 : own_side.size() > far_side.size();
  if (goes_on) {
    const Group rest = co_await world.shrink({.exclude = far_side});
    co_await check_survivors(rest, own_side);
  } else {
    const Error error = co_await error_from(world.shrink({.exclude = far_side, .timeout = 1s}).work());
    expect(error.code() == errc::timeout && std::ranges::includes(error.ranks(), far_side),
           fmt::format("no quorum, but got {}", error.what()));
  }
  co_await meet(world, "decided");
  if (world.rank() == 0) run_nft("delete table inet cut");
  if (!goes_on) co_await expect_voted_out(world);
  co_await meet(world, "refused");
  report("done");
}

/// A scope's failure can travel with the data, and so faster than that of its parent.
Task fail_scopes_after_their_parent(Group world) {
  for (int round = 0; round < 200; ++round) {
    const Group scope = world.scope(1);
    if (world.rank() == 1) {
      co_await pause_for(1ms);
      world.abort("this comes first");
    } else {
      co_await error_from(scope.barrier());
      expect(world.error().has_value(), "the parent to have failed before its scope");
    }
    world = co_await world.shrink({.with_subgroups = true});
  }
  report("done");
}

}  // namespace

Scenarios shrinking() {
  return {{"dwindle", dwindle},
          {"die_before_voting", [](Group world) { return die_meanwhile(std::move(world), false); }},
          {"die_after_voting", [](Group world) { return die_meanwhile(std::move(world), true); }},
          {"vote_out_the_frozen", vote_out_the_frozen},
          {"recover_on_a_mesh", recover_on_a_mesh},
          {"die_among_scopes", die_among_scopes},
          {"fail_scopes_of_the_frozen", fail_scopes_of_the_frozen},
          {"fail_scopes_after_their_parent", fail_scopes_after_their_parent},
          {"partition", partition}};
}

}  // namespace tutti::scenario
