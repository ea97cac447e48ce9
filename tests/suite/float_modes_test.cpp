// Reductions among ranks that are in different floating-point modes.
#include <asio/io_context.hpp>

#include "suite/suite.hpp"
#include "support/float_modes.hpp"

namespace tutti::test {
namespace {

/// Numbers whose sums and products round, of which every other one is subnormal in `dtype`.
Tensor mode_sensitive(int rank, std::int64_t count, DType dtype) {
  const double tiny = dtype == DType::f16 ? 1e-7 : (dtype == DType::f64 ? 1e-312 : 1e-40);
  Tensor tensor = Tensor::empty({count}, dtype);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (!std::is_enum_v<T>) {
      std::int64_t index = 0;
      for (T& element : tensor.span<T>()) {
        const double value = static_cast<double>(3 + rank + (index % 89)) * (index % 2 == 0 ? tiny : 1 / (7.0 + rank));
        element = static_cast<T>(static_cast<std::conditional_t<std::is_same_v<T, double>, double, float>>(value));
        ++index;
      }
    }
  });
  return tensor;
}

/// The results of each kind of call that reduces. It does no arithmetic of its own.
Tensors reduce_every_way(const Group& world, const Tensor& input, const Reduction& op) {
  const Tensors results{input.clone(), world.zeros(input.shape(), input.dtype()), input.clone(), input.clone(),
                        input.new_zeros({input.numel() / world.size()})};
  results[1].copy_from(input);
  world.all_reduce(results[0], {.op = op}).wait();
  world.all_reduce(results[1], {.op = op}).wait();
  world.reduce(results[2], 1, {.op = op}).wait();
  GradientBucketer(world, results[3], {.op = op}).finish().wait();
  world.reduce_scatter(results[4], input, {.op = op}).wait();
  return results;
}

/// Joins a world in `mode`, so that Tutti's threads inherit it, and reduces each of `inputs` with each reduction.
Tensors reduce_in_mode(const FloatMode& mode, const InitOptions& options, const Tensors& inputs) {
  asio::io_context loop;
  Tensors results;
  // Start-up is not a reduction, and may raise the inexact flag.
  const Group world = [&] {
    const InFloatMode joining(
        {.name = "", .rounding = mode.rounding, .flushes = mode.flushes, .traps = mode.traps & ~FE_INEXACT});
    return init(loop.get_executor(), options).wait();
  }();
  bool is_unchanged = false;
  {
    const InFloatMode in_mode(mode);
    for (const Tensor& input : inputs) {
      for (const Reduction& op : {Reduction(ReduceOp::sum), Reduction(ReduceOp::avg), Reduction(ReduceOp::product),
                                  Reduction(ReduceOp::max), Reduction::premul_sum(0.1)}) {
        std::ranges::move(reduce_every_way(world, input, op), std::back_inserter(results));
      }
    }
    is_unchanged = in_mode.is_unchanged();
  }
  CHECK_MESSAGE(is_unchanged, std::string(mode.name));
  world.close().wait();
  return results;
}

TEST_CASE("no rank's floating-point mode changes a bit of a reduction") {
  if (uses_gpu()) return;  // These tensors are on the host.
  constexpr int size = 3;
  std::array<Tensors, size> expected;
  // In the first world every rank is in the default mode, and the others must give what it gave.
  for (const std::array<int, size> modes : {std::array{0, 0, 0}, std::array{1, 2, 5}, std::array{3, 5, 4}}) {
    const auto rank = [&](const InitOptions& options) {
      const int own = *options.rank;
      Tensors inputs{mode_sensitive(own, size * 30'011, DType::f32)};
      for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
        inputs.push_back(mode_sensitive(own, size * 7, dtype));
      }
      const Tensors results = reduce_in_mode(float_modes[modes[own]], options, inputs);
      if (expected[own].empty()) expected[own] = results;
      for (std::size_t i = 0; i < results.size(); ++i) CHECK_SAME(results[i], expected[own][i]);
    };
    on_threads(size, rank, {.backend = backend_under_test()});
  }
}

}  // namespace
}  // namespace tutti::test
