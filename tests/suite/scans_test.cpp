// scan and exclusive_scan.
#include <limits>

#include "suite/suite.hpp"

namespace tutti::test {
namespace {

/// Checks both scans of `trial`, whose kind is all_reduce, against the reduction of the ranks before.
Task try_scans(Group group, Trial trial) {
  Tensors operands;
  for (int rank = 0; rank <= group.rank(); ++rank) operands.push_back(inputs_of(trial, rank, group.size())[0]);
  const Tensor own = operands.back();
  Reduction op = trial.op;
  if (trial.op == ReduceOp::premul_sum) op = Reduction::premul_sum(factor_of(group.rank()));
  if (trial.op == ReduceOp::custom) op = Reduction::custom<std::uint64_t>([](auto a, auto b) { return compose(a, b); });
  const Buffer::Allocate shared = [&](const Shape& shape, DType dtype) { return group.zeros(shape, dtype); };
  for (int excluded = 0; excluded < 2; ++excluded) {
    const Buffer buffer(own.shape(), trial.dtype, trial.input, shared);
    buffer.tensor().copy_from(own);
    const Work work =
        excluded == 0 ? group.scan(buffer.tensor(), {.op = op}) : group.exclusive_scan(buffer.tensor(), {.op = op});
    co_await work;
    if (excluded == 1) operands.pop_back();
    if (operands.empty() && trial.op != ReduceOp::custom) break;
    const std::string wrong = buffer.difference_from(operands.empty() ? own : reduced(operands, trial.op));
    CHECK_MESSAGE(wrong.empty(), wrong, " in ", to_string(trial), " on rank ", group.rank());
  }
}

TEST_CASE("a scan with any dtype and reduction gives the bits of reducing the ranks so far") {
  in_each_world([](Group world) -> Task {
    Trial trial{.rows = 131, .is_inexact = true};
    for (int pair = 0; pair < dtype_count * static_cast<int>(ReduceOp::custom); ++pair) {
      trial.dtype = static_cast<DType>(pair % dtype_count);
      trial.op = static_cast<ReduceOp>(pair / dtype_count);
      ++trial.seed;
      if (is_defined(trial.op, trial.dtype)) co_await try_scans(world, trial);
    }
  });
}

TEST_CASE("size and memory change no bit of a scan, and a custom function sees the ranks in order") {
  in_each_world([](Group world) -> Task {
    const std::array lengths{0, 1, 9'001, 300'007};
    const std::array dtypes{DType::u64, DType::bf16, DType::f32};
    const std::array ops{ReduceOp::custom, ReduceOp::premul_sum, ReduceOp::avg};
    for (std::size_t variant = 0; variant < lengths.size() * 3; ++variant) {
      Trial trial{
          .dtype = dtypes[variant % 3], .op = ops[variant % 3], .rows = lengths[variant / 3], .is_inexact = true};
      trial.input = static_cast<Memory>((variant + world.rank()) % memory_count);
      if (world.size() <= 3 || trial.rows < 10'000) co_await try_scans(world, trial);
    }
  });
}

template <class T>
Task check_identity(Group world, ReduceOp op, T identity) {
  T value{1};
  co_await world.exclusive_scan(value, {.op = op});
  CHECK(value == (world.rank() == 0 ? identity : T{1}));
}

TEST_CASE("rank 0 of an exclusive scan gets the identity") {
  in_world(2, [](Group world) -> Task {
    using enum ReduceOp;
    co_await check_identity<int>(world, sum, 0);
    co_await check_identity<double>(world, avg, 0);
    co_await check_identity<std::complex<float>>(world, sum, 0);
    co_await check_identity<float>(world, product, 1);
    co_await check_identity<std::int16_t>(world, min, 32'767);
    co_await check_identity<std::int8_t>(world, max, -128);
    co_await check_identity<float>(world, min, std::numeric_limits<float>::infinity());
    co_await check_identity<double>(world, max, -std::numeric_limits<double>::infinity());
    co_await check_identity<std::uint16_t>(world, band, 0xFFFF);
    co_await check_identity<unsigned>(world, bxor, 0);
    co_await check_identity<bool>(world, min, true);
    co_await check_identity<bool>(world, sum, false);
  });
}

TEST_CASE("the two scans do not match each other, and work in batches and scopes") {
  in_world(3, [](Group world) -> Task {
    std::array values{1, 2, 3};
    const Group scope = world.scope(1);
    co_await scope.scan(values[0]);
    Batch batch = world.batch();
    batch.scan(values[1]);
    batch.exclusive_scan(values[2]);
    co_await batch.submit();
    CHECK(values == std::array{world.rank() + 1, 2 * (world.rank() + 1), 3 * world.rank()});
    const Group other = co_await world.new_group({0, 1, 2});
    const Work work = world.rank() == 1 ? other.scan(values) : other.exclusive_scan(values);
    CHECK_SAYS(co_await ending_of(work), "mismatch", "rank 1 called scan(i32, 3 elements, sum)");
  });
}

}  // namespace
}  // namespace tutti::test
