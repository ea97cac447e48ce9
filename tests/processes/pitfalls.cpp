// Ranks that disagree, stay away or close early.
#include <fmt/ranges.h>
#include <unistd.h>

#include <csignal>

#include <thread>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

/// The last rank differs in one way after another.
Task disagree(Group world) {
  const int odd = world.size() - 1;
  const bool is_odd = world.rank() == odd;
  const Tensor usual = Tensor::zeros({50'000}, DType::i32);
  const Tensor longer = is_odd ? Tensor::zeros({50'001}, DType::i32) : usual;
  const Tensor floats = is_odd ? Tensor::zeros({50'000}, DType::f32) : usual;
  const std::map<std::string, std::function<Work(const Group&)>> ways{
      {"count", [&](const Group& group) { return group.all_reduce(longer); }},
      {"dtype", [&](const Group& group) { return group.all_reduce(floats); }},
      {"root", [&](const Group& group) { return group.broadcast(usual, is_odd ? 0 : odd); }},  // Nobody sends.
      {"reduction",
       [&](const Group& group) { return group.all_reduce(usual, {.op = is_odd ? ReduceOp::max : ReduceOp::sum}); }},
      {"kind of call", [&](const Group& group) { return is_odd ? group.barrier() : group.all_reduce(usual); }}};
  for (const auto& [field, call] : ways) {
    const Group group = co_await world.split(0);
    Work work = is_odd ? Work() : call(group);
    co_await world.barrier();
    if (is_odd) work = call(group);
    const Error error = co_await expect_failure(work, errc::mismatch, {odd});
    for (const std::string& part : {"disagree on the " + field, std::string("pitfalls.cpp:")}) {
      expect(error.message().find(part) != std::string::npos, fmt::format("'{}' in {}", part, error.what()));
    }
  }
  report("done");
}

/// Of 4 ranks, some are busy elsewhere, and then rank 0 is dead as well.
Task absent_from_barrier(Group world) {
  co_await world.monitored_barrier();
  const Group living = co_await world.split(world.rank() == 0 ? no_color : 0);
  const Group reversed = co_await world.split(0, -world.rank());
  const Group first = co_await world.split(0);
  const Group second = co_await world.split(0);
  // Rank 2 waits in both at once. Ranks 1 and 3 of `reversed` are ranks 2 and 0 of the world.
  const Work without_0 = world.rank() == 0 ? Work() : first.monitored_barrier({.timeout = 1s});
  if (world.rank() % 2 == 1) {
    co_await expect_failure(reversed.monitored_barrier({.timeout = 1s}), errc::timeout, {1, 3});
  }
  if (world.rank() != 0) co_await expect_failure(without_0, errc::timeout, {0});
  co_await meet(world, "absent");

  if (world.rank() == 0) std::raise(SIGKILL);
  co_await expect_failure(world.monitored_barrier(), errc::peer_lost, {0});
  if (world.rank() != 2) co_await expect_failure(second.monitored_barrier({.timeout = 1s}), errc::timeout, {0, 2});
  co_await living.monitored_barrier();
  report("done");
}

Task close_early(Group world) {
  const Group group = co_await world.split(0);
  const Tensor bytes = Tensor::empty({1'000'003}, DType::u8);
  fill_pattern(bytes, world.rank() + 1);
  const Work sum = group.all_reduce(bytes);
  if (world.rank() == 1) {
    const Work first = group.close();
    co_await group.close();
    expect(first.ready() && sum.ready(), "closing to wait for what is pending");
  }
  co_await sum;
  expect(has_pattern(bytes, total_factor(world)), "the sum that was pending");
  if (world.rank() != 1) co_await expect_failure(group.barrier(), errc::peer_lost, {1});
  co_await group.close();
}

Task abort_crosswise(Group world) {
  std::vector<Group> groups;
  std::vector<Work> waits;
  for (int index = 0; index < 2; ++index) {
    groups.push_back(co_await world.split(0));
    co_await groups.back().barrier();
    waits.push_back(groups.back().barrier({.key = static_cast<std::uint64_t>(world.rank())}));
  }
  co_await world.barrier();
  for (int index = 0; index < 2; ++index) groups[(index + world.rank()) % 2].abort("crosswise");
  for (int index = 0; index < 2; ++index) {
    const Error error = co_await error_from(waits[index]);
    expect(error.code() == errc::aborted && error.message().ends_with("crosswise"), "the reason for aborting");
    co_await groups[index].close();
  }
}

Task close_and_abort(Group world) {
  co_await close_early(world);  // Whatever a world makes on first use is made by now.
  co_await world.barrier();
  const auto is_tidy = [&] { return world.counters().known_groups == 1; };
  co_await until(is_tidy, "closed groups to be forgotten");
  const ResourceUse before = ResourceUse::now();
  co_await meet(world, "counted");
  co_await close_early(world);
  co_await abort_crosswise(world);
  const auto is_back = [&] { return is_tidy() && ResourceUse::now().is_within(before); };
  co_await until(is_back, "descriptors and threads to return to what they were");
  co_await meet(world, "counted again");
  report("done");
}

Task leave_a_batch_unposted(Group world) {
  const Group group = co_await world.split(0);
  if (world.rank() == 0) {
    group.set_timeout(300ms);
    Batch batch = group.batch();
    batch.send(Tensor::zeros({1 << 20}, DType::u8), 1);
    batch.recv(Tensor::zeros({3}, DType::u8), 1);
    batch.all_reduce(Tensor::zeros({3}, DType::u8));
    co_await expect_failure(batch.submit(), errc::timeout, {1});
  }
  co_await world.barrier();
  report("done");
}

// What follows leaves dumps for `tutti trace`. The group's ranks run against the world's.

enum class Mishap : std::uint8_t { none, mismatch, absence, death, silence };

/// After five good calls, rank 1 of the world goes wrong.
Task go_wrong(Group world, Mishap mishap, std::uint64_t key) {
  const Group group = co_await world.split(0, -world.rank(), {.name = "crew"});
  std::vector<Work> overlapping;
  for (int call = 1; call <= 5; ++call) {
    overlapping.push_back(group.all_reduce(Tensor::zeros({call}, DType::f32), {.key = key}));
  }
  co_await when_all(overlapping);
  const bool is_culprit = world.rank() == 1;
  const Timeout limit = mishap == Mishap::absence ? 1s : 60s;
  const Tensor tensor = Tensor::zeros({6}, is_culprit && mishap == Mishap::mismatch ? DType::i32 : DType::f32);
  const auto call = [&] { return group.all_reduce(tensor, {.timeout = limit, .key = key}); };
  Work work;
  if (!is_culprit && mishap != Mishap::silence) work = call();
  if (world.rank() == 0 && mishap == Mishap::silence) work = group.recv(tensor, group.size() - 2, {.tag = 4}).work();
  co_await meet(world, "called");

  if (is_culprit && mishap == Mishap::death) std::raise(SIGKILL);
  if (is_culprit && (mishap == Mishap::none || mishap == Mishap::mismatch)) work = call();
  if (mishap == Mishap::none) co_await work;
  if (mishap == Mishap::none || mishap == Mishap::silence) {
    world.dump_trace();
  } else if (!is_culprit || mishap == Mishap::mismatch) {
    co_await error_from(work);
  }
  const auto has_heard = [&] { return group.error().has_value(); };
  if (mishap == Mishap::absence) co_await until(has_heard, "to hear of the timeout");
  if (mishap != Mishap::death) co_await meet(world, "dumped");
  if (mishap == Mishap::silence && is_culprit) work = group.send(tensor, group.size() - 1, {.tag = 4});
  if (mishap == Mishap::silence) co_await work;
  report("done");
}

}  // namespace

/// Rank 0 drops its world and exits, while the system may still hold messages that it has sent.
void exit_with_no_loop() {
  constexpr int messages = 16;
  const Group world = init(no_loop).wait();
  const Tensor message = Tensor::zeros({60'000}, DType::u8);
  world.barrier().wait();
  if (world.rank() == 0) {
    for (int sent = 0; sent < messages; ++sent) world.send(message, 1).wait();
    return report("done");
  }
  std::this_thread::sleep_for(200ms);  // Rank 0 is then likely to be leaving, but need not be.
  for (int received = 0; received < messages; ++received) world.recv(message, 0).wait();
  try {
    world.barrier().wait();
  } catch (const Error& error) {
    expect(error.message().find("has closed") != std::string::npos, fmt::format("a close, but got {}", error.what()));
    report("done");
  }
}

Scenarios pitfalls() {
  Scenarios all{{"disagree", disagree},
                {"absent_from_barrier", absent_from_barrier},
                {"close_and_abort", close_and_abort},
                {"leave_a_batch_unposted", leave_a_batch_unposted}};
  const std::map<std::string, Mishap> mishaps{{"none", Mishap::none},
                                              {"mismatch", Mishap::mismatch},
                                              {"absence", Mishap::absence},
                                              {"death", Mishap::death},
                                              {"silence", Mishap::silence}};
  for (const auto& [name, mishap] : mishaps) {
    all["trace_" + name] = [which = mishap](Group world) { return go_wrong(std::move(world), which, 0); };
    all["trace_keyed_" + name] = [which = mishap](Group world) { return go_wrong(std::move(world), which, 7); };
  }
  return all;
}

}  // namespace tutti::scenario
