// What is a deadlock or a hang, and what is only slow.
#include <asio/post.hpp>
#include <thread>

#include "kit/outcome.hpp"

namespace tutti::test {
namespace {

using namespace std::chrono_literals;

const testing::Options impatient{.deadlock_after = 100ms};

std::string place(int line) { return fmt::format("{}:{}", __FILE__, line); }

TEST_SUITE_BEGIN("stuck");

TEST_CASE("a deadlock shows each rank's last call, with its file and line") {
  for (const Progress progress : {Progress::executor, Progress::thread}) {
    constexpr int first = __LINE__ + 2;
    const auto program = [](Group world) -> Task {
      const Group three = co_await world.new_group({0, 1, 2}, {.name = "three"});
      co_await world.barrier();
      std::vector<int> values{1};
      if (world.rank() == 0) co_await three.all_reduce(values, {.key = 5});
      if (world.rank() == 1) co_await three.recv(values, 2, {.tag = 3});
      if (world.rank() == 2) three.barrier().wait();
    };
    const std::string report = report_of(4, program, {.init = {.progress = progress}, .deadlock_after = 100ms});
    const std::string expected = fmt::format(
        "deadlock: no rank has been able to go on for 100 ms (deadlock_after)\n"
        "  rank 0 is waiting in all_reduce(i32, 1 elements, sum) with key 5 at {} in 'three'\n"
        "  rank 1 is waiting in recv(i32, 1 elements) from rank 2 with tag 3 at {} in 'three'\n"
        "  rank 2 is waiting in barrier at {} in 'three'\n"
        "  rank 3 has returned; its last call was barrier at {} in 'world'",
        place(first + 3), place(first + 4), place(first + 5), place(first + 1));
    CHECK(report == expected);
  }
}

TEST_CASE("a deadlock is found after a death, and many pending calls are cut short") {
  const auto program = [](Group world) -> Task {
    const Group pair = co_await world.new_group({0, 1});
    if (world.rank() == 2) co_await testing::kill(world, 2);
    std::vector<Work> calls;
    for (std::uint64_t call = 1; call <= 6; ++call) calls.push_back(pair.barrier({.key = (10 * world.rank()) + call}));
    co_await when_all(calls);
  };
  const std::string report = report_of(3, program, impatient);
  CHECK_SAYS(report, "deadlock", "rank 1 is waiting in barrier with key 16", "and in 2 more");
  CHECK_SAYS(report, "deadlock", "rank 2 was killed; it has no call on record");
}

TEST_CASE("a rank that awaits something else for ever is a hang") {
  const auto program = [](Group world) -> Task {
    if (world.rank() == 1) co_await await_timer(world, 1h);
    co_await world.barrier();
  };
  CHECK_SAYS(report_of(2, program, {.deadlock_after = 50ms, .hang_after = 200ms}), "hang: no call has moved for 200 ms",
             "rank 0 is waiting in barrier", "rank 1 is waiting, with no call pending");
}

/// Each rank has a receive pending while rank 1 does something `slow`, for five times the limit of a deadlock.
std::string report_while(const std::function<Task(Group)>& slow) {
  const auto program = [&](Group world) -> Task {
    const Tensor value = Tensor::zeros({1}, DType::i32);
    const Async<Received> reply = world.recv(value, 1 - world.rank());
    if (world.rank() == 1) co_await slow(world);
    if (world.rank() == 0) co_await reply;
    co_await world.send(value.clone(), 1 - world.rank());
    co_await reply;
  };
  return report_of(2, program, impatient);
}

void compute_for(std::chrono::milliseconds time) {
  const auto end = std::chrono::steady_clock::now() + time;
  while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
}

TEST_CASE("a rank that computes is only slow") {
  CHECK(report_while([](Group /*world*/) -> Task { co_return compute_for(500ms); }) == "success");
}

TEST_CASE("a rank that blocks in its own code is only slow") {
  CHECK(report_while([](Group /*world*/) -> Task { co_return std::this_thread::sleep_for(500ms); }) == "success");
}

TEST_CASE("a rank whose handlers still run is only slow") {
  const auto slow = [](Group world) -> Task {
    for (int tick = 0; tick < 100; ++tick) co_await await_timer(world, 5ms);
  };
  CHECK(report_while(slow) == "success");
}

TEST_CASE("a rank that awaits another thread's computation is only slow") {
  const auto slow = [](Group world) -> Task {
    asio::steady_timer done(world.executor(), 1h);
    const std::jthread worker([&] {
      compute_for(500ms);
      asio::post(world.executor(), [&] { done.cancel(); });
    });
    CHECK_THROWS(co_await done.async_wait(asio::use_awaitable));
  };
  CHECK(report_while(slow) == "success");
}

TEST_CASE("a timer with no call pending, or a short timeout, is no deadlock") {
  const auto program = [](Group world) -> Task {
    if (world.rank() == 1) co_await await_timer(world, 400ms);
    co_await world.barrier();
    const Work silent = world.recv(Tensor::zeros({1}, DType::i32), world.rank(), {.timeout = 400ms}).work();
    CHECK_SAYS(co_await ending_of(silent), "timeout");
  };
  CHECK(report_of(2, program, impatient) == "success");
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
