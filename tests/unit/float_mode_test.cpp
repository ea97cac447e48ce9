// The kernels under each floating-point mode of their caller.
#include <doctest/doctest.h>

#include <algorithm>
#include <bit>
#include <random>

#include "kernels/reduce.hpp"
#include "support/float_modes.hpp"
#include "unit/reference.hpp"

namespace tutti::test {
namespace {

/// Any bits, or with `is_tiny` those of numbers that are subnormal or nearly so.
reference::Bytes any_floats(std::mt19937& random, DType dtype, std::size_t count, bool is_tiny) {
  reference::Bytes bytes(count * size_of(dtype));
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const bool has_exponent = (i + 1) % size_of(dtype) == 0;
    bytes[i] = static_cast<std::byte>(random() & (is_tiny && has_exponent ? 0x80U : 0xFFU));
  }
  return bytes;
}

/// Checks that `compute(sink)` writes `expected` in every mode, and leaves the mode alone.
void check_in_every_mode(const reference::Bytes& expected, const std::function<void(std::byte*)>& compute) {
  for (const FloatMode& mode : float_modes) {
    reference::Bytes sink(expected.size());
    bool is_unchanged = false;
    {
      const InFloatMode in_mode(mode);
      compute(sink.data());
      is_unchanged = in_mode.is_unchanged();
    }
    INFO(std::string(mode.name));
    CHECK((sink == expected));
    CHECK(is_unchanged);
  }
}

void check_kernels_of(DType dtype, std::size_t count, bool is_tiny) {
  std::mt19937 random(count);
  std::vector<reference::Bytes> operands;
  std::vector<const std::byte*> sources;
  for (int ranks = 1; ranks <= 3; ++ranks) {
    sources.push_back(operands.emplace_back(any_floats(random, dtype, count, is_tiny)).data());
    for (const ReduceOp op : {ReduceOp::sum, ReduceOp::avg, ReduceOp::product, ReduceOp::min, ReduceOp::max}) {
      INFO(name_of(op), " of ", ranks, " x ", count, " ", name_of(dtype));
      check_in_every_mode(reference::reduce(op, dtype, dtype, ranks, operands), [&](std::byte* sink) {
        kernels::reduce({.op = op, .source_dtype = dtype, .sink_dtype = dtype, .divisor = ranks}, sources,
                        std::span(&sink, 1), static_cast<std::int64_t>(count));
      });
    }
  }
  for (const double factor : {0.1, 1e-41}) {
    check_in_every_mode(reference::premultiply(dtype, kernels::accumulator_of(dtype), factor, operands[0]),
                        [&](std::byte* sink) {
                          kernels::premultiply(dtype, factor, sources[0], sink, static_cast<std::int64_t>(count));
                        });
  }
}

TEST_CASE("no floating-point mode changes what a kernel writes, and no kernel changes the mode") {
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64}) {
    for (const std::size_t count : {67, 2'101}) {
      for (const bool is_tiny : {false, true}) check_kernels_of(dtype, count, is_tiny);
    }
  }
}

TEST_CASE("a factor is rounded to the nearest float in every floating-point mode") {
  for (const auto& [wide, narrow] : {std::pair(0.1, 0.1F), std::pair(0.7, 0.7F), std::pair(1e-40, 1e-40F)}) {
    const auto bytes = std::bit_cast<std::array<std::byte, sizeof(float)>>(narrow);
    check_in_every_mode({bytes.begin(), bytes.end()}, [value = wide](std::byte* sink) {
      std::ranges::copy(std::bit_cast<std::array<std::byte, sizeof(float)>>(kernels::nearest_float(value)), sink);
    });
  }
}

}  // namespace
}  // namespace tutti::test
