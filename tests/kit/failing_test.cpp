// Tests that fail on purpose. Only reports_test.sh runs them, to read what doctest prints.
#include "kit/outcome.hpp"

#include <tutti/placement.hpp>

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

  TEST_CASE("shape") { CHECK(Tensor::empty({3, 2}, DType::f32).shape() == Shape{2, 3}); }

  TEST_CASE("dtype") {
    const Device device = gpu(1);
    const ReduceOp op = ReduceOp::max;
    const CallKind kind = CallKind::barrier;
    const Placements placements{Shard{1}, Replicate{}};
    const Float16 half(1.5F);
    INFO(device, " ", op, " ", kind, " ", placements, " ", Partial{}, " ", half);
    CHECK(Tensor::empty({1}, DType::i64).dtype() == DType::f32);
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
