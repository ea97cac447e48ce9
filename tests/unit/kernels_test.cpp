#include <doctest/doctest.h>
#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>

#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"
#include "kernels/table.hpp"
#include "unit/reference.hpp"

namespace tutti::kernels {
namespace {

using reference::Bytes;

constexpr int dtype_count = static_cast<int>(DType::complex128) + 1;
constexpr int built_in_count = static_cast<int>(ReduceOp::bxor) + 1;

/// Runs `check` with each instruction set that both the library and this processor have.
void on_every_target(const std::function<void()>& check) {
  static const std::vector<std::int64_t> targets = hwy::SupportedAndGeneratedTargets();
  for (const std::int64_t target : targets) {
    if (target == HWY_SSSE3) continue;
    hwy::SetSupportedTargetsForTest(target);
    INFO("target ", std::string(hwy::TargetName(target)));
    REQUIRE(choose_kernel_table().target() == target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
  choose_kernel_table();
}

template <class T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

/// The dtype of a complex number's parts, or else `dtype`.
DType part_of(DType dtype) {
  return dtype == DType::complex64 ? DType::f32 : dtype == DType::complex128 ? DType::f64 : dtype;
}

/// Mostly numbers near 1, whose sums round; some special values, and some arbitrary bits.
std::uint64_t random_bits(std::mt19937_64& random, DType part, std::size_t source_count) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  constexpr std::array special{0.0, -0.0, 0.0, -0.0, infinity, -infinity, 60000.0, 6e-8, 1e-40, 1e-310};
  const std::uint64_t kind = random() % (8 * source_count);
  if (part == DType::boolean) return kind < 6 ? 0 : 1 + (random() % 255);
  if (part < DType::f16) return kind < 2 ? random() : random() | 1;       // Odd, so that long products are not 0.
  if (kind == 0) return random() % 2 == 0 ? random() : ~(random() % 32);  // The latter are NaNs with payloads.
  const double value =
      kind < 3 ? special[random() % special.size()] : std::uniform_real_distribution(-2.5, 2.5)(random);
  if (part == DType::f64) return std::bit_cast<std::uint64_t>(value);
  if (part == DType::f32) return std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return reference::encode_half(part, value);
}

std::vector<Bytes> random_sources(std::mt19937_64& random, DType dtype, std::size_t source_count, std::size_t count) {
  const std::size_t part_bytes = size_of(part_of(dtype));
  std::vector<Bytes> sources(source_count, Bytes(count * size_of(dtype)));
  for (Bytes& source : sources) {
    for (std::size_t offset = 0; offset < source.size(); offset += part_bytes) {
      const std::uint64_t bits = random_bits(random, part_of(dtype), source_count);
      std::memcpy(&source[offset], &bits, part_bytes);
    }
  }
  return sources;
}

/// An array with no more alignment than its dtype needs, between bytes that must not change.
class Guarded {
 public:
  Guarded(std::mt19937_64& random, DType dtype, const Bytes& contents)
      : before_(size_of(part_of(dtype)) * (1 + (random() % 64))), bytes_(before_ + contents.size() + after, guard) {
    std::ranges::copy(contents, data());
  }

  std::byte* data() { return bytes_.data() + before_; }

  /// The offset of the first wrong byte from the start of the array, or "none".
  [[nodiscard]] std::string first_difference(const Bytes& expected) const {
    Bytes whole(bytes_.size(), guard);
    std::ranges::copy(expected, whole.data() + before_);
    if (std::memcmp(whole.data(), bytes_.data(), whole.size()) == 0) return "none";
    return std::to_string(std::ranges::mismatch(whole, bytes_).in1 - whole.begin() -
                          static_cast<std::int64_t>(before_));
  }

 private:
  static constexpr std::byte guard{0xA5};
  static constexpr std::size_t after = 64;
  std::size_t before_;
  Bytes bytes_;
};

using Call = std::function<void(std::span<const std::byte* const>, std::span<std::byte* const>, std::int64_t)>;

/// Checks that `call` writes `expected` to 1 to 4 sinks, some of which are sources, and changes nothing else.
void check_call(std::mt19937_64& random, DType source, DType sink, const std::vector<Bytes>& inputs,
                const Bytes& expected, const Call& call) {
  std::vector<Guarded> arrays;
  std::vector<const Bytes*> wanted;
  std::vector<const std::byte*> sources;
  std::vector<std::byte*> sinks;
  for (const Bytes& input : inputs) {
    sources.push_back(arrays.emplace_back(random, source, input).data());
    wanted.push_back(&input);
  }
  for (auto left = std::array{1, 1, 2, 2, 3, 4}[random() % 6]; left > 0; --left) {
    const std::size_t reused = random() % inputs.size();
    if (source == sink && wanted[reused] != &expected && random() % 2 == 0) {
      sinks.push_back(arrays[reused].data());
      wanted[reused] = &expected;
    } else {
      sinks.push_back(arrays.emplace_back(random, sink, Bytes(expected.size(), std::byte{0x5A})).data());
      wanted.push_back(&expected);
    }
  }
  const auto count = static_cast<std::int64_t>(expected.size() / size_of(sink));
  call(sources, sinks, count);
  INFO(name_of(source), " to ", name_of(sink), ", ", count, " elements, ", sources.size(), " sources, ", sinks.size(),
       " sinks");
  for (std::size_t i = 0; i < arrays.size(); ++i) REQUIRE(arrays[i].first_difference(*wanted[i]) == "none");
}

void check_reduce(std::mt19937_64& random, const Reduce& how, const std::vector<Bytes>& inputs, const Bytes& expected) {
  INFO(name_of(how.op), ", divisor ", how.divisor);
  on_every_target([&] {
    check_call(random, how.source_dtype, how.sink_dtype, inputs, expected,
               [&](auto sources, auto sinks, std::int64_t count) { reduce(how, sources, sinks, count); });
  });
}

void check_against_reference(std::mt19937_64& random, const Reduce& how, const std::vector<Bytes>& inputs) {
  check_reduce(random, how, inputs, reference::reduce(how.op, how.source_dtype, how.sink_dtype, how.divisor, inputs));
}

/// Every built-in reduction with every pair of dtypes that it takes.
std::vector<Reduce> every_reduce() {
  std::vector<Reduce> all;
  for (int index = 0; index < dtype_count * built_in_count; ++index) {
    const auto dtype = static_cast<DType>(index / built_in_count);
    const auto op = static_cast<ReduceOp>(index % built_in_count);
    if (!is_defined(op, dtype)) continue;
    all.push_back({op, dtype, dtype});
    if (accumulator_of(dtype) == dtype) continue;
    all.push_back({op, dtype, DType::f32});
    all.push_back({op, DType::f32, dtype});
  }
  return all;
}

/// Checks a reduction of one value per source, repeated to fill both vectors and a tail.
template <class T>
void check_example(ReduceOp op, const std::vector<T>& values, T expected) {
  std::mt19937_64 random(1);
  std::vector<Bytes> inputs;
  inputs.reserve(values.size());
  for (const T value : values) inputs.push_back(bytes_of(std::vector<T>(67, value)));
  const Reduce how{op, dtype_of<T>, dtype_of<T>, static_cast<int>(values.size())};
  check_reduce(random, how, inputs, bytes_of(std::vector<T>(67, expected)));
}

TEST_CASE("each kind of dtype has its reductions") {
  for (int index = 0; index < dtype_count; ++index) {
    const auto dtype = static_cast<DType>(index);
    std::string defined;
    for (int op = 0; op <= static_cast<int>(ReduceOp::custom); ++op) {
      if (is_defined(static_cast<ReduceOp>(op), dtype)) defined.append(name_of(static_cast<ReduceOp>(op))).append(" ");
    }
    CHECK(defined == (dtype == DType::boolean ? "sum product min max band bor bxor custom "
                      : dtype <= DType::u64   ? "sum avg product min max band bor bxor custom "
                      : dtype <= DType::f64   ? "sum avg product min max premul_sum custom "
                                              : "sum avg premul_sum custom "));
    CHECK(accumulator_of(dtype) == (dtype == DType::f16 || dtype == DType::bf16 ? DType::f32 : dtype));
  }
}

TEST_CASE("every reduction matches the reference, bit for bit") {
  std::mt19937_64 random(20);
  for (Reduce how : every_reduce()) {
    for (std::size_t source_count = 1; source_count <= 9; ++source_count) {
      // The last count spans several blocks of the tree, and is long enough for a kernel to align itself.
      const std::size_t longest = source_count <= 3 || source_count == 7 ? 2048 + (random() % 300) : 64;
      for (const std::size_t count :
           std::array<std::size_t, 5>{0, 1, 2 + (random() % 30), 65 + (2 * (random() % 90)), longest}) {
        how.divisor = std::array{1, 2, 3, 7, 8, 300}[(source_count + count) % 6];
        check_against_reference(random, how, random_sources(random, how.source_dtype, source_count, count));
      }
    }
  }
}

TEST_CASE("averages divide by powers of two and by other numbers") {
  std::mt19937_64 random(21);
  for (Reduce how : every_reduce()) {
    if (how.op != ReduceOp::avg) continue;
    for (const int divisor : {1, 3, 4, 49, 70000, 1 << 30}) {
      how.divisor = divisor;
      for (const int source_count : {1, 2, 3}) {
        check_against_reference(random, how, random_sources(random, how.source_dtype, source_count, 131));
      }
    }
  }
}

TEST_CASE("the tree takes thousands of sources") {
  std::mt19937_64 random(22);
  for (const int source_count : {16, 17, 31, 100, 255, 257, 4097}) {
    for (const DType dtype : {DType::bf16, DType::f64}) {
      check_against_reference(random, {ReduceOp::avg, dtype, dtype, source_count},
                              random_sources(random, dtype, source_count, 261));
    }
  }
}

TEST_CASE("halves accumulate in f32 and round once") {
  const BFloat16 big(256.0F), one(1.0F);
  check_example(ReduceOp::sum, {big, one, one}, BFloat16(258.0F));
  check_example(ReduceOp::sum, {one, big, one}, BFloat16(258.0F));
  check_example(ReduceOp::sum, {one, one, big}, BFloat16(258.0F));
  for (const int ranks : {1, 2, 3, 7}) {
    check_example(ReduceOp::avg, std::vector(ranks, Float16(60000.0F)), Float16(60000.0F));
  }
  check_example(ReduceOp::sum, std::vector(2, Float16(60000.0F)), Float16::from_bits(0x7C00));
}

TEST_CASE("integers wrap, and their average goes toward zero") {
  check_example<int>(ReduceOp::avg, {1, 2, 4}, 2);
  check_example<int>(ReduceOp::avg, {-1, -2, -4}, -2);
  check_example<std::int8_t>(ReduceOp::avg, {100, 100}, -28);
  check_example<std::int8_t>(ReduceOp::product, {-128, -1}, -128);
  check_example<std::int64_t>(ReduceOp::sum, {INT64_MAX, 1}, INT64_MIN);
  check_example<std::uint64_t>(ReduceOp::max, {UINT64_MAX, 1}, UINT64_MAX);
}

TEST_CASE_TEMPLATE("min and max propagate NaN and order the zeros", T, Float16, BFloat16, float, double) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  for (int ranks = 2; ranks <= 5; ++ranks) {
    for (int odd = 0; odd < ranks; ++odd) {
      const auto among = [&](float others, float value) {
        std::vector<T> values(ranks, static_cast<T>(others));
        values[odd] = static_cast<T>(value);
        return values;
      };
      check_example(ReduceOp::min, among(-3, -nan), static_cast<T>(nan));
      check_example(ReduceOp::max, among(3, -nan), static_cast<T>(nan));
      check_example(ReduceOp::min, among(0.0F, -0.0F), static_cast<T>(-0.0F));
      check_example(ReduceOp::max, among(-0.0F, 0.0F), static_cast<T>(0.0F));
    }
  }
}

TEST_CASE("every half widens exactly, and floats on both sides of every tie narrow correctly") {
  std::mt19937_64 random(23);
  std::vector<std::uint16_t> halves(1 << 16);
  std::iota(halves.begin(), halves.end(), 0);
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const std::vector<float> floats = reference::rounding_cases(dtype);
    check_against_reference(random, {ReduceOp::sum, dtype, DType::f32}, {bytes_of(halves)});
    check_against_reference(random, {ReduceOp::sum, DType::f32, dtype}, {bytes_of(floats)});
  }
}

TEST_CASE("premultiply scales in the accumulator's dtype") {
  std::mt19937_64 random(24);
  for (const DType dtype : {DType::f16, DType::bf16, DType::f32, DType::f64, DType::complex64, DType::complex128}) {
    for (const double factor : {0.1, -3.0, 0.0, 1e30}) {
      const std::vector<Bytes> inputs = random_sources(random, dtype, 1, 131);
      const Bytes expected = reference::premultiply(dtype, accumulator_of(dtype), factor, inputs[0]);
      on_every_target([&] {
        Guarded source(random, dtype, inputs[0]);
        Guarded sink(random, accumulator_of(dtype), Bytes(expected.size()));
        premultiply(dtype, factor, source.data(), sink.data(), 131);
        CHECK(sink.first_difference(expected) == "none");
        if (accumulator_of(dtype) != dtype) return;
        premultiply(dtype, factor, source.data(), source.data(), 131);
        CHECK(source.first_difference(expected) == "none");
      });
    }
  }
}

TEST_CASE("a copy of any length and alignment writes its bytes and no others") {
  Bytes source(3 * least_copy_bytes);
  std::ranges::generate(source, [random = std::minstd_rand()]() mutable { return static_cast<std::byte>(random()); });
  on_every_target([&] {
    for (std::size_t offset = 0; offset < 300; offset += 13) {
      for (std::size_t bytes = least_copy_bytes - 1; bytes < least_copy_bytes + 300; bytes += 11) {
        Bytes sink(source.size());
        Bytes wanted = sink;
        std::memcpy(&wanted[offset], &source[offset % 7], bytes);
        copy(&source[offset % 7], &sink[offset], bytes, static_cast<Locality>(bytes % 3));
        REQUIRE((sink == wanted));
      }
    }
  });
}

TEST_CASE("so do copies of different lengths that are made together") {
  constexpr std::size_t room = 3 * least_copy_bytes;
  std::minstd_rand random(31);
  Bytes source(4 * room);
  std::ranges::generate(source, [&] { return static_cast<std::byte>(random()); });
  on_every_target([&] {
    for (std::size_t trial = 0; trial < 400; ++trial) {
      Bytes sink(source.size());
      Bytes wanted = sink;
      std::vector<Copy> copies;
      for (std::size_t index = 0; index <= trial % 4; ++index) {
        const std::size_t at = (index * room) + (random() % 200);
        const Copy& added = copies.emplace_back(Copy{.source = &source[random() % room],
                                                     .sink = &sink[at],
                                                     .bytes = least_copy_bytes + (random() % least_copy_bytes)});
        std::memcpy(&wanted[at], added.source, added.bytes);
      }
      copy_together(copies);
      REQUIRE((sink == wanted));
    }
  });
}

TEST_CASE("a custom reduction follows the same tree") {
  // Neither associative nor commutative, so any other order shows.
  const auto mix = [](std::uint64_t a, std::uint64_t b) { return std::rotl(a * 3, 7) + (b * 5); };
  const Reduction reduction = Reduction::custom<std::uint64_t>(mix);
  std::mt19937_64 random(25);
  for (const int source_count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 300}) {
    for (const int count : {0, 1, 601}) {
      std::vector<Bytes> inputs;
      std::vector<std::vector<std::uint64_t>> arrays(source_count, std::vector<std::uint64_t>(count));
      for (auto& array : arrays) {
        std::ranges::generate(array, std::ref(random));
        inputs.push_back(bytes_of(array));
      }
      const auto expected = reference::fold_pairs(arrays, [&](std::vector<std::uint64_t> a, const auto& b) {
        std::ranges::transform(a, b, a.begin(), mix);
        return a;
      });
      check_call(
          random, DType::u64, DType::u64, inputs, bytes_of(expected),
          [&](auto sources, auto sinks, std::int64_t length) { reduce_custom(reduction, sources, sinks, length); });
    }
  }
}

TEST_CASE("a custom reduction's exception passes through") {
  const auto refuse = [](std::byte, std::byte) -> std::byte { throw std::domain_error("no"); };
  std::byte value{};
  const std::array<const std::byte*, 3> sources{&value, &value, &value};
  const std::array sinks{&value};
  CHECK_THROWS_AS(reduce_custom(Reduction::custom<std::byte>(refuse), sources, sinks, 1), std::domain_error);
}

}  // namespace
}  // namespace tutti::kernels
