#include "kernels/reduce.hpp"

#include <hwy/targets.h>

#include <array>
#include <bit>
#include <cstring>
#include <memory>

#include "base/assert.hpp"
#include "base/cache.hpp"
#include "kernels/float_mode.hpp"
#include "kernels/table.hpp"
#include "kernels/tree.hpp"

namespace tutti::kernels {
namespace {

// The least count for `reduce_aligned`. Below it, the single elements before the first cache line cost more than they
// save.
constexpr std::int64_t worth_aligning_from_count = 2048;

bool is_complex(DType dtype) noexcept { return dtype == DType::complex64 || dtype == DType::complex128; }

bool is_floating(DType dtype) noexcept {
  return dtype == DType::f16 || dtype == DType::bf16 || dtype == DType::f32 || dtype == DType::f64 || is_complex(dtype);
}

/// A kernel's step and its operand.
struct Formula {
  Step step = Step::sum;
  double operand = 1;
};

/// What joins two subtrees below the root.
Formula inner_formula(ReduceOp op) noexcept {
  static constexpr std::array steps{Step::sum, Step::sum,  Step::product, Step::min,
                                    Step::max, Step::band, Step::bor,     Step::bxor};
  static_assert(steps.size() == static_cast<std::size_t>(ReduceOp::bxor) + 1, "one for each built-in, in order");
  return {.step = steps[static_cast<std::size_t>(op)]};
}

/// Whether an average may multiply, which is faster. The reciprocal of a power of two is exact, so gives the quotient's
/// own bits.
bool can_multiply(const Reduce& how) noexcept {
  return is_floating(how.sink_dtype) && std::has_single_bit(static_cast<unsigned>(how.divisor));
}

Formula root_formula(const Reduce& how) noexcept {
  if (how.op != ReduceOp::avg) return inner_formula(how.op);
  const double divisor = how.divisor;
  return can_multiply(how) ? Formula{.step = Step::scaled_sum, .operand = 1 / divisor}
                           : Formula{.step = Step::average, .operand = divisor};
}

/// A formula that, given one array as both inputs, gives back its values.
Formula identity_formula(DType dtype) noexcept { return {.step = is_floating(dtype) ? Step::scale : Step::bor}; }

/// The whole reduction, if there are only one or two sources.
Formula whole_formula(const Reduce& how, std::size_t source_count) noexcept {
  if (source_count != 1) return root_formula(how);
  if (how.op != ReduceOp::avg || how.divisor == 1) return identity_formula(how.sink_dtype);
  const double divisor = how.divisor;
  return can_multiply(how) ? Formula{.step = Step::scale, .operand = 1 / divisor}
                           : Formula{.step = Step::quotient, .operand = divisor};
}

/// A formula bound to its dtypes and to this processor.
class BoundKernel {
 public:
  BoundKernel(const KernelTable& table, Formula formula, DType source, DType sink) noexcept
      : kernel_(table.find(formula.step, source, sink)), operand_(formula.operand), source_bytes_(size_of(source)) {}

  void operator()(const std::byte* left, const std::byte* right, std::byte* sink, std::size_t count,
                  std::byte* second_sink = nullptr) const noexcept {
    kernel_(left, right, sink, second_sink, count * source_bytes_, operand_);
  }

 private:
  Kernel kernel_;
  double operand_;
  std::size_t source_bytes_;
};

/// Reduces any number of sources. Out of line, so that the common case does not set up the tree's stack frame.
[[gnu::noinline]] void reduce_by_tree(const Reduce& how, Sources sources, Sinks sinks, std::size_t count) noexcept {
  const KernelTable& table = kernel_table();
  const DType source = how.source_dtype;
  const DType partial = accumulator_of(source);
  const DType sink = how.sink_dtype;
  const Nodes<BoundKernel> nodes{.source_bytes = size_of(source),
                                 .partial_bytes = size_of(partial),
                                 .sink_bytes = size_of(sink),
                                 .whole = BoundKernel(table, whole_formula(how, sources.size()), source, sink),
                                 .widen = BoundKernel(table, identity_formula(partial), source, partial),
                                 .leaf = BoundKernel(table, inner_formula(how.op), source, partial),
                                 .inner = BoundKernel(table, inner_formula(how.op), partial, partial),
                                 .root = BoundKernel(table, root_formula(how), partial, sink)};
  Tree<BoundKernel>(nodes, sources).run(sinks, count);
}

/// Reduces with vectors that start on a cache line of the first sink: stores across two lines halve the speed.
[[gnu::noinline]] void reduce_aligned(const Reduce& how, Sources sources, Sinks sinks, std::size_t count) noexcept {
  const BoundKernel kernel(kernel_table(), whole_formula(how, sources.size()), how.source_dtype, how.sink_dtype);
  const std::size_t source_bytes = size_of(how.source_dtype);
  const std::size_t sink_bytes = size_of(how.sink_dtype);
  const auto run = [&](std::size_t first, std::size_t length) {
    kernel(sources.front() + (first * source_bytes), sources.back() + (first * source_bytes),
           sinks[0] + (first * sink_bytes), length, sinks.size() == 2 ? sinks[1] + (first * sink_bytes) : nullptr);
  };
  const std::size_t gap_bytes = -reinterpret_cast<std::uintptr_t>(sinks[0]) % cache_line;
  const std::size_t head = gap_bytes >> std::countr_zero(sink_bytes);
  if (head != 0) run(0, head);
  run(head, count - head);
}

}  // namespace

bool is_defined(ReduceOp op, DType dtype) noexcept {
  if (dtype == DType::f8_e4m3 || dtype == DType::f8_e5m2) return op == ReduceOp::custom;
  switch (op) {
    case ReduceOp::sum:
    case ReduceOp::custom: return true;
    case ReduceOp::avg: return dtype != DType::boolean;
    case ReduceOp::product:
    case ReduceOp::min:
    case ReduceOp::max: return !is_complex(dtype);
    case ReduceOp::band:
    case ReduceOp::bor:
    case ReduceOp::bxor: return !is_floating(dtype);
    case ReduceOp::premul_sum: return is_floating(dtype);
  }
  return false;
}

const char* target_name() noexcept { return hwy::TargetName(kernel_table().target()); }

DType accumulator_of(DType dtype) noexcept { return dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype; }

[[gnu::flatten]] void reduce(const Reduce& how, Sources sources, Sinks sinks, std::int64_t count) noexcept {
  TUTTI_ASSERT(!sources.empty() && !sinks.empty() && how.op < ReduceOp::premul_sum && how.divisor >= 1);
  const DefaultFloatMode mode;
  if (sources.size() > 2 || sinks.size() > 2) {
    reduce_by_tree(how, sources, sinks, count);
  } else if (count >= worth_aligning_from_count) {
    reduce_aligned(how, sources, sinks, count);
  } else {
    const BoundKernel kernel(kernel_table(), whole_formula(how, sources.size()), how.source_dtype, how.sink_dtype);
    kernel(sources.front(), sources.back(), sinks[0], count, sinks.size() == 2 ? sinks[1] : nullptr);
  }
}

void reduce_custom(const Reduction& reduction, Sources sources, Sinks sinks, std::int64_t count) {
  if (count == 0) return;
  const std::size_t bytes = size_of(reduction.dtype()) * reduction.width();
  const std::size_t operands = count / reduction.width();
  if (sources.size() == 1) {
    for (std::byte* sink : sinks) std::memmove(sink, sources[0], operands * bytes);
    return;
  }
  const auto call = [&reduction](const std::byte* left, const std::byte* right, std::byte* out, std::size_t length) {
    reduction.function()(out, left, right, static_cast<std::int64_t>(length), reduction.context());
  };
  const Nodes<decltype(call)> nodes{.source_bytes = bytes,
                                    .partial_bytes = bytes,
                                    .sink_bytes = bytes,
                                    .whole = call,
                                    .widen = call,
                                    .leaf = call,
                                    .inner = call,
                                    .root = call};
  if (bytes <= Tree<decltype(call)>::largest_element_bytes)
    return Tree<decltype(call)>(nodes, sources).run(sinks, operands);
  using WideTree = Tree<decltype(call), Reduction::max_struct_bytes>;
  std::make_unique<WideTree>(nodes, sources)->run(sinks, operands);
}

void premultiply(DType dtype, double factor, const std::byte* source, std::byte* sink, std::int64_t count) noexcept {
  const DefaultFloatMode mode;
  const BoundKernel kernel(kernel_table(), {.step = Step::scale, .operand = factor}, dtype, accumulator_of(dtype));
  kernel(source, source, sink, count);
}

float nearest_float(double value) noexcept {
  const DefaultFloatMode mode;
  // The two volatile accesses keep the conversion within the mode's scope.
  const volatile double wide = value;
  const volatile auto narrow = static_cast<float>(wide);
  return narrow;
}

}  // namespace tutti::kernels
