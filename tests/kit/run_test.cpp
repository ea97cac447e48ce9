#include <doctest/doctest.h>
#include <tutti/testing.hpp>

#include <asio/post.hpp>
#include <set>
#include <thread>

#include "kit/outcome.hpp"

namespace tutti::test {
namespace {

TEST_SUITE_BEGIN("run");

TEST_CASE("every rank gets the sum") {
  tutti::testing::run(4, [](tutti::Group world) -> asio::awaitable<void> {
    std::vector<int> values{world.rank()};
    co_await world.all_reduce(values);
    CHECK(values[0] == 6);
  });
}

TEST_CASE("each rank has its place and its own thread") {
  for (const int size : {1, 4, 9}) {
    std::vector<std::thread::id> threads(size);
    testing::run(size, [&](Group world) -> Task {
      CHECK(world.size() == size);
      CHECK(world.local_rank() == world.rank());
      CHECK(world.route(0).port == 0);
      co_await world.barrier();
      threads[world.rank()] = std::this_thread::get_id();
    });
    std::set distinct(threads.begin(), threads.end());
    distinct.erase(std::thread::id());
    distinct.erase(std::this_thread::get_id());
    CHECK(std::ssize(distinct) == size);
  }
}

TEST_CASE("the options reach every rank") {
  const auto program = [](Group world) -> Task {
    CHECK(world.timeout() == std::chrono::hours(1));
    co_await world.barrier();
  };
  testing::run(2, program, {.init = {.timeout = std::chrono::hours(1), .progress = Progress::thread}});
}

TEST_CASE("an exception names its rank, not the ranks that it brought down") {
  const auto program = [](Group world) -> Task {
    std::vector<int> values{1};
    // Unwinding drops this handle, which aborts the group before the kit hears of the exception.
    const Work sum = world.all_reduce(values, {.key = world.rank() == 2 ? 1U : 0U});
    if (world.rank() == 2) throw std::out_of_range("no such row");
    if (world.rank() == 1) sum.wait();
    co_await sum;
  };
  for (int round = 0; round < 10; ++round) {
    try {
      testing::run(3, program);
      FAIL("it did not throw");
    } catch (const testing::Failure& failure) {
      CHECK(std::string(failure.what()) == "rank 2 of 3 threw: no such row");
      CHECK_THROWS_AS(std::rethrow_exception(failure.cause()), std::out_of_range);
    }
  }
}

TEST_CASE("a plain handler's exception fails the run too") {
  const auto program = [](Group world) -> Task {
    if (world.rank() == 0) co_await world.barrier();
    asio::post(world.executor(), [] { throw std::runtime_error("from a handler"); });
    co_await await_timer(world, std::chrono::hours(1));
  };
  CHECK(report_of(2, program) == "rank 1 of 2 threw: from a handler");
}

TEST_CASE("what is no std::exception is passed on") {
  struct Odd {};
  const auto program = [](Group world) -> Task {
    if (world.rank() == 1) throw Odd();
    co_await world.barrier();
  };
  CHECK_THROWS_AS(testing::run(2, program), Odd);
}

TEST_CASE("a call's failure that nobody awaited fails the run") {
  const auto program = [](Group world) -> Task {
    std::ignore = world.all_reduce(Tensor::zeros({world.rank() + 1}, DType::i32));
    co_return;
  };
  CHECK_SAYS(report_of(2, program), "rank ", make_error_code(errc::mismatch).message());
}

TEST_CASE("bad arguments are named") {
  const auto program = [](Group /*world*/) -> Task { co_return; };
  CHECK_REFUSED(invalid_argument, "size=0", testing::run(0, program));
  CHECK_REFUSED(invalid_argument, "program is empty", testing::run(2, nullptr));
  CHECK_REFUSED(invalid_argument, "leave rank", testing::run(2, program, {.init = {.world_size = 2}}));
  CHECK_REFUSED(invalid_argument, "max_pending=1", testing::run(2, program, {.init = {.max_pending = 1}}));
  CHECK_REFUSED(invalid_argument, "deadlock_after=0", testing::run(2, program, {.deadlock_after = {}}));
  CHECK_REFUSED(invalid_argument, "hang_after=0", testing::run(2, program, {.hang_after = {}}));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
