#include "unit/reference.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace tutti::reference {
namespace {

struct HalfFormat {
  int fraction_bits;
  int bias;

  explicit HalfFormat(DType dtype)
      : fraction_bits(dtype == DType::f16 ? 10 : 7), bias(dtype == DType::f16 ? 15 : 127) {}
  [[nodiscard]] int infinity() const { return ((2 * bias) + 1) << fraction_bits; }
};

bool is_half(DType dtype) { return dtype == DType::f16 || dtype == DType::bf16; }

template <class T>
T load(const Bytes& bytes, std::size_t index) {
  T value{};
  std::memcpy(&value, &bytes.at(index * sizeof(T)), sizeof(T));
  return value;
}

template <class T>
void append(Bytes& bytes, T value) {
  bytes.resize(bytes.size() + sizeof(T));
  std::memcpy(&bytes[bytes.size() - sizeof(T)], &value, sizeof(T));
}

template <class Real>
std::vector<Real> load_reals(DType dtype, const Bytes& bytes) {
  std::vector<Real> values(bytes.size() / (is_half(dtype) ? 2 : sizeof(Real)));
  for (std::size_t i = 0; i < values.size(); ++i) {
    values[i] =
        is_half(dtype) ? static_cast<Real>(decode_half(dtype, load<std::uint16_t>(bytes, i))) : load<Real>(bytes, i);
  }
  return values;
}

template <class Real>
void append_real(Bytes& bytes, DType dtype, Real value) {
  if (is_half(dtype)) {
    append(bytes, encode_half(dtype, value));
  } else {
    append(bytes, std::isnan(value) ? std::numeric_limits<Real>::quiet_NaN() : value);
  }
}

template <class Real>
Real combine_reals(ReduceOp op, Real a, Real b) {
  if (op == ReduceOp::product) return a * b;
  if (op == ReduceOp::sum || op == ReduceOp::avg || std::isnan(a) || std::isnan(b)) return a + b;
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  return a_is_less == (op == ReduceOp::min) ? a : b;
}

template <class Real>
Bytes reduce_reals(ReduceOp op, DType source, DType sink, int divisor, const std::vector<Bytes>& sources) {
  std::vector<std::vector<Real>> arrays;
  arrays.reserve(sources.size());
  for (const Bytes& bytes : sources) arrays.push_back(load_reals<Real>(source, bytes));
  const auto totals = fold_pairs(arrays, [op](std::vector<Real> a, const std::vector<Real>& b) {
    for (std::size_t i = 0; i < a.size(); ++i) a[i] = combine_reals(op, a[i], b[i]);
    return a;
  });
  Bytes result;
  for (const Real total : totals) {
    append_real(result, sink, op == ReduceOp::avg ? total / static_cast<Real>(divisor) : total);
  }
  return result;
}

template <class T>
T combine_integers(ReduceOp op, T a, T b) {
  switch (op) {
    case ReduceOp::product: return static_cast<T>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
    case ReduceOp::min: return std::min(a, b);
    case ReduceOp::max: return std::max(a, b);
    case ReduceOp::band: return static_cast<T>(a & b);
    case ReduceOp::bor: return static_cast<T>(a | b);
    case ReduceOp::bxor: return static_cast<T>(a ^ b);
    default: return static_cast<T>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
  }
}

template <class T>
Bytes reduce_integers(ReduceOp op, int divisor, const std::vector<Bytes>& sources) {
  using Wide = std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>;
  Bytes result;
  for (std::size_t i = 0; i < sources[0].size() / sizeof(T); ++i) {
    T total = load<T>(sources[0], i);
    for (std::size_t s = 1; s < sources.size(); ++s) total = combine_integers(op, total, load<T>(sources[s], i));
    append(result, op == ReduceOp::avg ? static_cast<T>(static_cast<Wide>(total) / static_cast<Wide>(divisor)) : total);
  }
  return result;
}

Bytes reduce_booleans(ReduceOp op, const std::vector<Bytes>& sources) {
  const bool needs_all = op == ReduceOp::product || op == ReduceOp::min || op == ReduceOp::band;
  Bytes result;
  for (std::size_t i = 0; i < sources[0].size(); ++i) {
    std::size_t set = 0;
    for (const Bytes& source : sources) set += source[i] != std::byte{0} ? 1 : 0;
    append(result, op == ReduceOp::bxor ? set % 2 == 1 : needs_all ? set == sources.size() : set != 0);
  }
  return result;
}

template <class Real>
Bytes premultiply_reals(DType source, DType sink, double factor, const Bytes& values) {
  Bytes result;
  for (const Real value : load_reals<Real>(source, values)) {
    append_real(result, sink, value * static_cast<Real>(factor));
  }
  return result;
}

}  // namespace

double decode_half(DType dtype, std::uint16_t bits) {
  const HalfFormat format(dtype);
  const int magnitude = bits % 0x8000;
  const int one = 1 << format.fraction_bits;
  const int exponent = magnitude / one;
  double value = std::ldexp((magnitude % one) + (exponent == 0 ? 0 : one),
                            std::max(exponent, 1) - format.bias - format.fraction_bits);
  if (magnitude == format.infinity()) value = std::numeric_limits<double>::infinity();
  if (magnitude > format.infinity()) value = std::numeric_limits<double>::quiet_NaN();
  return bits >= 0x8000 ? -value : value;
}

std::uint16_t encode_half(DType dtype, double value) {
  const HalfFormat format(dtype);
  if (std::isnan(value)) return static_cast<std::uint16_t>(format.infinity() + (1 << (format.fraction_bits - 1)));
  int magnitude = format.infinity();
  if (std::isfinite(value)) {
    const int exponent = std::max(std::ilogb(value), 1 - format.bias);
    const auto steps = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
    magnitude = std::min(magnitude, ((exponent + format.bias - 1) << format.fraction_bits) + steps);
  }
  return static_cast<std::uint16_t>(magnitude + (std::signbit(value) ? 0x8000 : 0));
}

std::vector<float> rounding_cases(DType dtype) {
  const HalfFormat format(dtype);
  std::vector<float> cases;
  const auto add_around = [&](std::uint32_t bits) {
    for (const std::uint32_t near : {bits - 1, bits, bits + 1}) {
      cases.push_back(std::bit_cast<float>(near));
      cases.push_back(std::bit_cast<float>(near ^ 0x80000000U));
    }
  };
  for (int bits = 0; bits < format.infinity(); ++bits) {
    const double value = decode_half(dtype, static_cast<std::uint16_t>(bits));
    const double next = bits + 1 == format.infinity() ? std::ldexp(2, format.bias)
                                                      : decode_half(dtype, static_cast<std::uint16_t>(bits + 1));
    add_around(std::bit_cast<std::uint32_t>(static_cast<float>(value)));
    add_around(std::bit_cast<std::uint32_t>(static_cast<float>((value + next) / 2)));
  }
  for (std::uint32_t bits = 0; bits <= 0x7FFFFFFFU; bits += 1U << 19) add_around(bits);
  return cases;
}

Bytes reduce(ReduceOp op, DType source, DType sink, int divisor, const std::vector<Bytes>& sources) {
  switch (source) {
    case DType::boolean: return reduce_booleans(op, sources);
    case DType::i8: return reduce_integers<std::int8_t>(op, divisor, sources);
    case DType::u8: return reduce_integers<std::uint8_t>(op, divisor, sources);
    case DType::i16: return reduce_integers<std::int16_t>(op, divisor, sources);
    case DType::u16: return reduce_integers<std::uint16_t>(op, divisor, sources);
    case DType::i32: return reduce_integers<std::int32_t>(op, divisor, sources);
    case DType::u32: return reduce_integers<std::uint32_t>(op, divisor, sources);
    case DType::i64: return reduce_integers<std::int64_t>(op, divisor, sources);
    case DType::u64: return reduce_integers<std::uint64_t>(op, divisor, sources);
    case DType::f64:
    case DType::complex128: return reduce_reals<double>(op, source, sink, divisor, sources);
    default: return reduce_reals<float>(op, source, sink, divisor, sources);
  }
}

Bytes premultiply(DType source, DType sink, double factor, const Bytes& values) {
  return source == DType::f64 || source == DType::complex128 ? premultiply_reals<double>(source, sink, factor, values)
                                                             : premultiply_reals<float>(source, sink, factor, values);
}

}  // namespace tutti::reference
