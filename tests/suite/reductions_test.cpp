// The arithmetic of reductions.
#include <cmath>
#include <limits>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

constexpr std::array reducing_kinds{CallKind::all_reduce, CallKind::reduce, CallKind::reduce_scatter};

TEST_CASE("halves accumulate in f32 and are rounded once") {
  in_world(3, [](Group world) -> Task {
    for (int large = 0; large < 3; ++large) {
      std::array values{BFloat16(world.rank() == large ? 256 : 1), BFloat16(world.rank() == large ? -512 : -2)};
      co_await world.all_reduce(values);
      CHECK(static_cast<float>(values[0]) == 258);
      CHECK(static_cast<float>(values[1]) == -516);
    }
    std::array values{Float16(60'000), Float16(-49'152)};
    co_await world.all_reduce(values, {.op = ReduceOp::avg});
    CHECK(static_cast<float>(values[0]) == 60'000);
    CHECK(static_cast<float>(values[1]) == -49'152);
  });
}

TEST_CASE("an integer average rounds toward zero") {
  in_world(3, [](Group world) -> Task {
    std::array values{1 << world.rank(), -(1 << world.rank())};
    co_await world.all_reduce(values, {.op = ReduceOp::avg});
    CHECK(values == std::array{2, -2});
  });
}

template <class T>
Task spread_nan(Group world, ReduceOp op, int count) {
  for (int holder = 0; holder < world.size(); ++holder) {
    Tensors operands;
    for (int rank = 0; rank < world.size(); ++rank) operands.push_back(sample(rank, {count}, dtype_of<T>));
    const std::array places{5, count - 1};
    for (const int place : places) operands[holder].at<T>(place) = T(std::numeric_limits<float>::quiet_NaN());
    const Tensor result = co_await all_reduce(operands[world.rank()], world, {.op = op});
    for (const int place : places) CHECK(std::isnan(static_cast<double>(result.at<T>(place))));
    CHECK_SAME(result, reduced(operands, op));
  }
}

TEST_CASE("min and max propagate NaN, from a vector's body and from its tail") {
  in_world(3, [](Group world) -> Task {
    for (int variant = 0; variant < 4; ++variant) {
      const ReduceOp op = variant % 2 == 0 ? ReduceOp::min : ReduceOp::max;
      const int count = variant < 2 ? 131 : 9'001;
      co_await spread_nan<Float16>(world, op, count);
      co_await spread_nan<BFloat16>(world, op, count);
      co_await spread_nan<float>(world, op, count);
      co_await spread_nan<double>(world, op, count);
    }
  });
}

TEST_CASE("every dtype with every reduction gives the serial result, or is unsupported") {
  in_each_world([](Group world) -> Task {
    const BackendInfo& backend = *world.registry().find(world.backend());
    Trial trial{.root = world.size() - 1, .rows = 67};
    for (int pair = 0; pair < dtype_count * static_cast<int>(ReduceOp::custom); ++pair) {
      trial.dtype = static_cast<DType>(pair % dtype_count);
      trial.op = static_cast<ReduceOp>(pair / dtype_count);
      for (const CallKind kind : std::span(reducing_kinds).first(world.size() == 3 ? 3 : 1)) {
        trial.kind = kind;
        ++trial.seed;
        CHECK(backend.supports(kind, trial.dtype, trial.op) == is_defined(trial.op, trial.dtype));
        if (is_defined(trial.op, trial.dtype)) co_await try_out(world, trial);
      }
      if (is_defined(trial.op, trial.dtype)) continue;
      const Reduction op = trial.op == ReduceOp::premul_sum ? Reduction::premul_sum(2) : trial.op;
      CHECK_REFUSED(unsupported, name_of(trial.dtype), world.all_reduce(sample(1, {3}, trial.dtype), {.op = op}));
    }
  });
}

TEST_CASE("a reduced bool is 0 or 1, whatever bytes came in") {
  in_each_world([](Group world) -> Task {
    std::array<std::uint8_t, 3> bytes{0, static_cast<std::uint8_t>(2 + world.rank()), 0};
    if (world.rank() == 0) bytes[2] = 128;
    co_await world.all_reduce(Tensor::borrow(bytes.data(), {3}, DType::boolean));
    CHECK(bytes == std::array<std::uint8_t, 3>{0, 1, 1});
  });
}

TEST_CASE("premul_sum uses each rank's own factor, and a custom function sees the ranks in order") {
  in_each_world([](Group world) -> Task {
    for (const CallKind kind : reducing_kinds) {
      for (int variant = 0; variant < 4; ++variant) {
        Trial trial{.kind = kind, .dtype = DType::u64, .op = ReduceOp::custom, .root = world.size() / 2};
        trial.rows = variant < 2 ? 9 : 9'001;
        trial.input = variant % 2 == 0 ? Memory::dense : Memory::shared;
        co_await try_out(world, trial);
        trial.op = ReduceOp::premul_sum;
        trial.dtype = DType::f32;
        co_await try_out(world, trial);
        trial.dtype = DType::bf16;
        co_await try_out(world, trial);
      }
    }
  });
}

TEST_CASE("a custom function may have state") {
  in_world(3, [](Group world) -> Task {
    const auto add_modulo = [modulus = 5 + world.size()](int a, int b) { return (a + b) % modulus; };
    std::array values{world.rank() + 2, world.rank() + 4};
    co_await world.all_reduce(values, {.op = Reduction::custom<int>(add_modulo)});
    CHECK(values == std::array{9 % 8, 15 % 8});
  });
}

TEST_CASE("native: every path reduces along the fixed tree" * doctest::test_suite("once")) {
  const auto program = [](Group world) -> Task {
    const std::array dtypes{DType::f16, DType::bf16, DType::f32, DType::f64};
    const std::array ops{ReduceOp::sum, ReduceOp::avg, ReduceOp::premul_sum};
    const std::array lengths{1, 67, 9'001};
    Trial trial{.is_inexact = true};
    for (const CallKind kind : reducing_kinds) {
      for (std::size_t variant = 0; variant < 36; ++variant) {
        trial.kind = kind;
        trial.dtype = dtypes[variant % 4];
        trial.op = ops[variant / 4 % 3];
        trial.rows = lengths[variant / 12];
        trial.root = static_cast<int>(++trial.seed % world.size());
        trial.input = static_cast<Memory>((variant + (variant / 4)) % memory_count);
        co_await try_out(world, trial);
      }
    }
  };
  for (const int size : {2, 3, 5, 7}) on_ranks(size, program);
}

TEST_CASE("native: size, offset, memory, call and batch change no bit" * doctest::test_suite("once")) {
  const auto program = [](Group world) -> Task {
    constexpr std::int64_t share = 10'007;
    const std::array dtypes{DType::bf16, DType::f32};
    for (const DType dtype : dtypes) {
      const Trial trial{.dtype = dtype, .rows = share * world.size(), .is_inexact = true};
      const Tensor input = inputs_of(trial, world.rank(), world.size())[0];
      const Tensor expected = outputs_of(trial, world.rank(), world.size())[0];

      const Tensor shared = world.zeros(input.shape(), dtype);
      shared.copy_from(input);
      co_await world.all_reduce(shared);
      CHECK_SAME(shared, expected);

      const Tensor pieces = input.clone();
      const Sizes lengths{1, 17, 4'096, 4'097, trial.rows - 8'211};
      co_await world.all_reduce_coalesced(pieces.split(lengths));
      CHECK_SAME(pieces, expected);

      const Tensor part = co_await reduce_scatter(input, world);
      CHECK_SAME(part, expected.narrow(0, share * world.rank(), share));

      co_await world.reduce(input, 1);
      if (world.rank() == 1) CHECK_SAME(input, expected);
    }
  };
  for (const int size : {2, 3, 7}) on_ranks(size, program);

  // The values do tell one order from another.
  const Trial trial{.dtype = DType::f32, .rows = 100, .is_inexact = true};
  const Tensors backwards{inputs_of(trial, 2, 3)[0], inputs_of(trial, 1, 3)[0], inputs_of(trial, 0, 3)[0]};
  CHECK_FALSE(difference(reduced(backwards), outputs_of(trial, 0, 3)[0]).empty());
}

}  // namespace
}  // namespace tutti::test
