#include <tutti/format.hpp>

#include <cmath>
#include <limits>
#include <list>

#include "unit/checks.hpp"
#include "unit/reference.hpp"

namespace tutti {
namespace {

static_assert(dtype_of<long long> == DType::i64 && dtype_of<const volatile unsigned long> == DType::u64);
static_assert(dtype_of<std::byte> == DType::u8 && dtype_of<char16_t> == DType::u16 && size_of(dtype_of<char>) == 1);
static_assert(!Element<long double> && !Element<void> && !Element<int*> && !Element<DType> && !Element<int&>);
static_assert(ElementRange<std::vector<float>&> && ElementRange<std::span<const bool>> && ElementRange<int (&)[3]>);
static_assert(!ElementRange<std::vector<bool>> && !ElementRange<std::list<int>> && !ElementRange<Tensor>);
static_assert(Float16(1.0F).bits == 0x3C00 && BFloat16(1.0F).bits == 0x3F80 && Float16(1.5F) + BFloat16(2.0F) == 3.5F);

TEST_CASE("a dtype's name, size and C++ type agree") {
  std::string names;
  for (int index = 0; index <= static_cast<int>(DType::f8_e5m2); ++index) {
    const auto dtype = static_cast<DType>(index);
    names += fmt::format("{} ", dtype);
    CHECK(parse_dtype(name_of(dtype)) == dtype);
    CHECK(visit_dtype(dtype, []<class T>(std::type_identity<T>) { return dtype_of<T>; }) == dtype);
    CHECK(visit_dtype(dtype, []<class T>(std::type_identity<T>) { return sizeof(T); }) == size_of(dtype));
  }
  CHECK(names == "bool i8 u8 i16 u16 i32 u32 i64 u64 f16 bf16 f32 f64 complex64 complex128 f8_e4m3 f8_e5m2 ");
  CHECK(!parse_dtype("float"));
  CHECK(!parse_dtype(""));
  CHECK_REJECTS("dtype 99", visit_dtype(static_cast<DType>(99), [](auto) { return 0; }));
}

TEST_CASE_TEMPLATE("a half converts as the reference does", Half, Float16, BFloat16) {
  for (int code = 0; code <= 0xFFFF; ++code) {
    const auto bits = static_cast<std::uint16_t>(code);
    const double expected = reference::decode_half(dtype_of<Half>, bits);
    const float value = Half::from_bits(bits);
    const bool same = std::isnan(expected) ? std::isnan(value) : value == expected;
    if (!same || std::signbit(value) != std::signbit(expected)) FAIL("bits ", code, " widen to ", value);
  }
  for (const float value : reference::rounding_cases(dtype_of<Half>)) {
    const Half half(value);
    const bool same = std::isnan(value) ? std::isnan(static_cast<float>(half))
                                        : half.bits == reference::encode_half(dtype_of<Half>, value);
    if (!same) FAIL("float bits ", std::bit_cast<std::uint32_t>(value), " narrow to ", half.bits);
  }
}

TEST_CASE("known half encodings") {
  CHECK(Float16(65504.0F).bits == 0x7BFF);
  CHECK(Float16(65520.0F).bits == 0x7C00);
  CHECK(Float16(-0x1p-24F).bits == 0x8001);
  CHECK(Float16(0x1p-25F).bits == 0);
  CHECK(Float16(2049.0F) == 2048.0F);
  CHECK(Float16(2051.0F) == 2052.0F);
  CHECK(BFloat16(257.0F) == 256.0F);
  CHECK(BFloat16(259.0F) == 260.0F);
  CHECK(BFloat16(std::numeric_limits<float>::max()).bits == 0x7F80);
}

TEST_CASE("small values print, with fmt's options") {
  CHECK(fmt::format("{} {} {}", Shape{2, 3}, Shape{}, ReduceOp::premul_sum) == "[2, 3] [] premul_sum");
  CHECK(fmt::format("{} {}", Device{}, Device{DeviceType::cuda, 1}) == "cpu cuda:1");
  CHECK(fmt::format("{:>5}|{:*<5}|", DType::f32, ReduceOp::max) == "  f32|max**|");
  CHECK(fmt::format("{} {:.2f}", BFloat16(1.5F), Float16(0.1F)) == "1.5 0.10");
}

TEST_CASE("a tensor prints as nested brackets") {
  using checks::iota;
  CHECK(fmt::format("{}", iota({2, 3}).transpose(0, 1)) == "tensor([[0, 3], [1, 4], [2, 5]], dtype=i32)");
  CHECK(to_string(iota({})) == "tensor(0, dtype=i32)");
  CHECK(to_string(Tensor()) == "tensor([], dtype=f32)");
  CHECK(to_string(iota({1, 0, 2})) == "tensor([], shape=[1, 0, 2], dtype=i32)");
  CHECK(to_string(iota({2, 500})) ==
        "tensor([[0, 1, 2, ..., 497, 498, 499], [500, 501, 502, ..., 997, 998, 999]], shape=[2, 500], dtype=i32)");
  CHECK(to_string(iota({}).expand({std::int64_t{1} << 40})) ==
        "tensor([0, 0, 0, ..., 0, 0, 0], shape=[1099511627776], dtype=i32)");

  const std::vector<std::uint8_t> bytes{0, 1, 65};
  CHECK(to_string(Tensor::borrow(bytes)) == "tensor([0, 1, 65], dtype=u8)");
  CHECK(to_string(Tensor::borrow(bytes.data(), {3}, DType::boolean)) == "tensor([false, true, true], dtype=bool)");
  CHECK(to_string(Tensor::copy_of(std::vector{Float16(-0.5F)})) == "tensor([-0.5], dtype=f16)");
  CHECK(to_string(Tensor::copy_of(std::vector<std::complex<double>>{{1, -2.5}})) ==
        "tensor([1-2.5i], dtype=complex128)");
}

}  // namespace
}  // namespace tutti
