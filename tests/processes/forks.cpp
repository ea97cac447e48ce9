// Ranks that fork. Rank 1 is the one that does.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "processes/scenario.hpp"

namespace tutti::scenario {
namespace {

/// Runs `body` in a child, which then exits in the ordinary way, and waits for that.
void in_child(const std::function<void()>& body) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    body();
    std::exit(0);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  expect(status == 0, fmt::format("the child to exit well, but its wait status is {}", status));
}

void expect_refusal(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == errc::invalid_argument && error.message().find("forked") != std::string::npos) return;
  }
  ::_exit(3);
}

Task fork_and_exit(Group world) {
  static Tensor weights;  // `exit` destroys these two.
  static Group group;
  group = co_await world.split(0);
  weights = world.zeros({1 << 20}, DType::u8);
  fill_pattern(weights, world.rank() + 1);
  co_await group.all_reduce(Tensor::zeros({3}, DType::f32));
  if (world.rank() == 1) {
    in_child([] {});
    in_child([] {
      if (!has_pattern(weights, 2)) ::_exit(4);
      fill_pattern(weights, 7);
    });
    in_child([&] {
      expect_refusal([] { group.barrier(); });
      expect_refusal([] { group.all_reduce(weights); });
      expect_refusal([] { group.new_group({1}); });
      if (group.rank() != 1) ::_exit(5);
      group.abort("from the child");
      world.close().wait();
      world = Group();
    });
  }
  co_await group.all_reduce(weights);
  expect(has_pattern(weights, total_factor(world)), "the sum");
  co_await world.barrier();
  group = Group();
  report("done");
}

/// The child drops the last handle of calls on borrowed memory, which in the parent would abort them.
Task fork_with_calls_pending(Group world) {
  std::vector<int> values(100'000, world.rank() + 1);
  std::array message{0};
  Work sum;
  Work received;
  if (world.rank() == 1) {
    sum = world.all_reduce(values);
    received = world.recv(message, 0).work();
    Batch batch = world.batch();
    batch.barrier();
    in_child([&] {
      expect_refusal([&] { sum.wait(); });
      expect_refusal([&] { std::ignore = received.ready(); });
      sum = received = Work();
      const Batch dropped = std::move(batch);
    });
  }
  co_await meet(world, "forked");
  if (world.rank() == 0) {
    message[0] = 42;
    sum = world.all_reduce(values);
    co_await world.send(message, 1);
  }
  co_await when_all(sum, received);
  expect(std::ranges::count(values, 3) == std::ssize(values) && message[0] == 42, "both calls to finish");
  report("done");
}

/// The child returns from the program, and so through `tutti::run`, though the loop that it has inherited has work.
Task fork_and_return(Group world) {
  const Work end = world.ended();
  if (world.rank() == 1) {
    const pid_t child = ::fork();
    if (child == 0) {
      ::alarm(60);
      co_return;
    }
    int status = -1;
    ::waitpid(child, &status, 0);
    expect(status == 0, fmt::format("the child to exit well, but its wait status is {}", status));
  }
  co_await world.barrier();
  report("done");
}

/// The child lives until rank 0 has heard of the death.
Task fork_and_die(Group world) {
  co_await world.all_reduce(Tensor::zeros({3}, DType::f32));
  if (world.rank() == 1) {
    if (::fork() != 0) std::raise(SIGKILL);
    for (int tries = 0; tries < 6000 && !std::filesystem::exists("heard"); ++tries) ::usleep(10'000);
    ::_exit(0);
  }
  co_await expect_failure(world.barrier({.timeout = 30s}), errc::peer_lost, {1});
  std::filesystem::create_directory("heard");
  report("done");
}

}  // namespace

Scenarios forks() {
  return {{"fork_and_exit", fork_and_exit},
          {"fork_with_calls_pending", fork_with_calls_pending},
          {"fork_and_return", fork_and_return},
          {"fork_and_die", fork_and_die}};
}

}  // namespace tutti::scenario
