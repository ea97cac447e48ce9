#include "suite/model.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <random>

#include "unit/reference.hpp"

namespace tutti::test {
namespace {

constexpr std::uint64_t filler_seed = 0xF111;

std::uint64_t scrambled(std::uint64_t a, std::uint64_t b) {
  std::uint64_t bits = ((a + 1) * 0x9E3779B97F4A7C15) + b;
  for (int round = 0; round < 2; ++round) bits = (bits ^ (bits >> 29)) * 0xD1342543DE82EF95;
  return bits ^ (bits >> 32);
}

enum class Values : std::uint8_t { addends, factors, inexact };

float real_from(std::uint64_t bits, Values values, bool is_half) {
  const float sign = (bits >> 63) == 0 ? 1.0F : -1.0F;
  if (values == Values::factors) return sign * static_cast<float>(1 + (bits % 6)) / 2;
  if (values == Values::addends) return sign * static_cast<float>(1 + (bits % (is_half ? 255 : 65'521)));
  return sign * static_cast<float>(1 + (bits % 9'999'991)) / static_cast<float>(7U << (16 + ((bits >> 40) % 12)));
}

template <class T>
T element_from(std::uint64_t bits, Values values) {
  if constexpr (std::is_same_v<T, bool>) {
    return (bits % 4 == 0) != (values == Values::factors);
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<T>(bits);
  } else if constexpr (requires { typename T::value_type; }) {
    using Real = typename T::value_type;
    return {element_from<Real>(bits, values), element_from<Real>(scrambled(bits, 1), values)};
  } else if constexpr (std::is_same_v<T, double>) {
    return static_cast<double>(real_from(bits, values, false)) / (values == Values::inexact ? 3 : 1);
  } else {
    return T(real_from(bits, values, sizeof(T) == 2));
  }
}

Tensor sample_of(std::uint64_t seed, const Shape& shape, DType dtype, Values values) {
  Tensor tensor = Tensor::empty(shape, dtype);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    std::uint64_t index = 0;
    for (T& element : tensor.span<T>()) element = element_from<T>(scrambled(seed, index++), values);
  });
  return tensor;
}

reference::Bytes bytes_of(const Tensor& tensor) {
  const Tensor dense = tensor.contiguous();
  const auto* first = static_cast<const std::byte*>(dense.data());
  return {first, first + dense.nbytes()};
}

bool splits_input(CallKind kind) {
  return kind == CallKind::reduce_scatter || kind == CallKind::scatter || kind == CallKind::all_to_all;
}

/// The part of rank `from`'s input that rank `to` needs.
Tensor part_of(const Trial& trial, int from, int to) {
  const std::uint64_t sender = trial.kind == CallKind::reduce_scatter ? 0 : from;
  const std::uint64_t receiver = splits_input(trial.kind) ? to : 0;
  std::int64_t rows = trial.rows;
  if (trial.is_uneven && !has_root(trial.kind) && trial.kind != CallKind::all_reduce) {
    rows = rows * static_cast<std::int64_t>(scrambled(scrambled(trial.seed, sender), receiver) % 5) / 2;
  }
  const bool multiplies = trial.op == ReduceOp::product || trial.op == ReduceOp::min || trial.op == ReduceOp::band;
  const bool needs_factors = trial.dtype == DType::boolean ? multiplies : trial.op == ReduceOp::product;
  const Values values = trial.is_inexact ? Values::inexact : needs_factors ? Values::factors : Values::addends;
  return sample_of(scrambled(scrambled(trial.seed, from), receiver), {rows, trial.width}, trial.dtype, values);
}

}  // namespace

Tensor sample(std::uint64_t seed, const Shape& shape, DType dtype) {
  return sample_of(seed, shape, dtype, Values::addends);
}

std::uint64_t compose(std::uint64_t first, std::uint64_t second) {
  const std::uint64_t scale = second >> 32;
  return (((first >> 32) * scale) << 32) | static_cast<std::uint32_t>((first * scale) + second);
}

Tensor reduced(const Tensors& operands, ReduceOp op) {
  Tensor result = operands.front().clone();
  if (op == ReduceOp::custom) {
    const std::span<std::uint64_t> totals = result.span<std::uint64_t>();
    for (const Tensor& operand : std::span(operands).subspan(1)) {
      std::ranges::transform(totals, operand.to_vector<std::uint64_t>(), totals.begin(), compose);
    }
    return result;
  }
  const DType dtype = result.dtype();
  const bool scales = op == ReduceOp::premul_sum;
  const DType source = scales && size_of(dtype) == 2 ? DType::f32 : dtype;
  std::vector<reference::Bytes> sources;
  for (const Tensor& operand : operands) {
    const double factor = factor_of(static_cast<int>(sources.size()));
    sources.push_back(scales ? reference::premultiply(dtype, source, factor, bytes_of(operand)) : bytes_of(operand));
  }
  const reference::Bytes totals =
      reference::reduce(scales ? ReduceOp::sum : op, source, dtype, static_cast<int>(sources.size()), sources);
  std::ranges::copy(totals, static_cast<std::byte*>(result.mutable_data()));
  return result;
}

Tensor sum_of_samples(std::uint64_t seed, int ranks, const Shape& shape, DType dtype) {
  Tensors samples;
  for (int rank = 0; rank < ranks; ++rank) samples.push_back(sample(seed + rank, shape, dtype));
  return reduced(samples);
}

Tensor concatenated(const Tensors& parts, int dim) {
  Shape shape = parts.front().shape();
  shape[dim] = 0;
  for (const Tensor& part : parts) shape[dim] += part.size(dim);
  Tensor whole = Tensor::empty(shape, parts.front().dtype());
  std::int64_t start = 0;
  for (const Tensor& part : parts) {
    whole.narrow(dim, start, part.size(dim)).copy_from(part);
    start += part.size(dim);
  }
  return whole;
}

std::string difference(const Tensor& got, const Tensor& expected) {
  const auto described = [&] { return fmt::format("got {}, but expected {}", to_string(got), to_string(expected)); };
  if (got.shape() != expected.shape() || got.dtype() != expected.dtype()) return described();
  if (got.numel() == 0) return {};
  if (std::memcmp(got.contiguous().data(), expected.contiguous().data(), got.nbytes()) == 0) return {};
  const reference::Bytes bytes = bytes_of(got);
  const reference::Bytes wanted = bytes_of(expected);
  const std::size_t first = std::ranges::mismatch(bytes, wanted).in1 - bytes.begin();
  return fmt::format("element {} of {} differs: {}", first / size_of(got.dtype()), got.numel(), described());
}

bool is_defined(ReduceOp op, DType dtype) {
  switch (op) {
    case ReduceOp::avg: return dtype != DType::boolean;
    case ReduceOp::product:
    case ReduceOp::min:
    case ReduceOp::max: return dtype < DType::complex64;
    case ReduceOp::band:
    case ReduceOp::bor:
    case ReduceOp::bxor: return dtype < DType::f16;
    case ReduceOp::premul_sum: return dtype >= DType::f16;
    default: return true;
  }
}

Buffer::Buffer(const Shape& shape, DType dtype, Memory memory, const Allocate& shared) {
  const std::int64_t count = shape[0] * shape[1];
  Strides strides{shape[1], 1};
  std::int64_t length = count;
  if (memory == Memory::offset || memory == Memory::shared_offset) {
    offset_ = 3;
    length += 5;
  } else if (memory == Memory::column || memory == Memory::shared_column) {
    strides = {3 * shape[1], 3};
    offset_ = 1;
    length = (3 * count) + 2;
  } else if (memory == Memory::transposed) {
    strides = {1, shape[0] + 1};
    length += shape[1];
  } else if (memory == Memory::reversed) {
    strides = {-shape[1], -1};
    offset_ = count;
    length += 2;
  }
  storage_ = memory >= Memory::shared ? shared({length}, dtype) : Tensor::empty({length}, dtype);
  storage_.copy_from(sample(filler_seed, {length}, dtype));
  view_ = storage_.as_strided(shape, strides, offset_);
}

std::string Buffer::difference_from(const Tensor& expected) const {
  if (std::string wrong = difference(view_, expected); !wrong.empty()) return wrong;
  if (storage_.numel() == view_.numel()) return {};
  const Tensor wanted = sample(filler_seed, storage_.shape(), storage_.dtype());
  wanted.as_strided(view_.shape(), view_.strides(), offset_).copy_from(expected);
  const std::string wrong = difference(storage_, wanted);
  return wrong.empty() ? "" : "a gap was written: " + wrong;
}

std::string to_string(const Trial& trial) {
  return fmt::format("{}({}, {}, root {}) of {} x {}{}, form {}, memory {} to {}, key {}, seed {}", name_of(trial.kind),
                     name_of(trial.dtype), name_of(trial.op), trial.root, trial.rows, trial.width,
                     trial.is_uneven ? ", uneven" : "", static_cast<int>(trial.form), static_cast<int>(trial.input),
                     static_cast<int>(trial.output), trial.key, trial.seed);
}

Trial random_trial(std::uint64_t seed, int rank, int size) {
  std::mt19937_64 random(seed);
  const auto below = [&](std::int64_t limit) { return static_cast<int>(random() % limit); };
  Trial trial{.seed = seed};
  trial.kind = collective_kinds.at(below(collective_kinds.size()));
  trial.dtype = static_cast<DType>(below(dtype_count));
  const auto op = static_cast<ReduceOp>(below(static_cast<int>(ReduceOp::custom) + 1));
  if (reduces(trial.kind) && is_defined(op, trial.dtype)) trial.op = op;
  if (trial.op == ReduceOp::custom) trial.dtype = DType::u64;
  trial.root = below(size);
  trial.rows = below(std::int64_t{2} << below(14));
  trial.width = 1 + below(3);
  trial.is_uneven = below(3) == 0;
  trial.form = static_cast<Form>(below(4));
  trial.key = below(3);
  if (below(2) == 0) random.discard(2 * rank);
  trial.input = static_cast<Memory>(below(memory_count));
  trial.output = static_cast<Memory>(below(memory_count));
  return trial;
}

Tensors inputs_of(const Trial& trial, int rank, int size) {
  if (trial.kind == CallKind::scatter && rank != trial.root) return {};
  Tensors parts;
  for (int to = 0; to < (splits_input(trial.kind) ? size : 1); ++to) parts.push_back(part_of(trial, rank, to));
  return parts;
}

Tensors outputs_of(const Trial& trial, int rank, int size) {
  if (trial.kind == CallKind::broadcast || trial.kind == CallKind::scatter) return {part_of(trial, trial.root, rank)};
  if (has_root(trial.kind) && rank != trial.root) return {};
  Tensors parts;
  for (int from = 0; from < size; ++from) parts.push_back(part_of(trial, from, rank));
  return reduces(trial.kind) ? Tensors{reduced(parts, trial.op)} : parts;
}

}  // namespace tutti::test
