// Tests that fail on purpose. Only reports_test.sh runs them, to read what doctest prints.
#include "kit/outcome.hpp"

namespace tutti::test {
namespace {

TEST_SUITE("failing" * doctest::skip()) {
  TEST_CASE("check") {
    const int round = 7;
    CAPTURE(round);
    testing::run(4, [](Group world) -> Task {
      co_await world.barrier();
      CHECK(world.rank() != 2);
    });
  }

  TEST_CASE("require") {
    testing::run(3, [](Group world) -> Task {
      REQUIRE(world.rank() != 1);
      co_await world.barrier();
    });
    FAIL("the test went on");
  }

  TEST_CASE("deadlock") {
    testing::run(2, [](Group world) -> Task {
      std::vector<int> values{1};
      co_await world.recv(values, 1 - world.rank());
      co_await world.send(values, 1 - world.rank());
    });
  }
}

}  // namespace
}  // namespace tutti::test
