#include "cli/bench/pattern.hpp"

#include <algorithm>
#include <type_traits>

#include "base/hash.hpp"

namespace tutti::cli {
namespace {

/// An input element. It is from 0 to 7, so that a sum over 32 ranks is exact even if it is added up in bf16.
int input_value(const Call& call, int rank, std::int64_t index) {
  return static_cast<int>(mix(call.seed * call.ranks + rank, index) % 8);
}

template <class T>
T element(int value) {
  if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) return static_cast<T>(value);
  return static_cast<T>(static_cast<float>(value));
}

template <class T>
T reduced(const Call& call, std::int64_t index) {
  int result = input_value(call, 0, index);
  for (int rank = 1; rank < call.ranks; ++rank) {
    const int value = input_value(call, rank, index);
    switch (call.op) {
      case ReduceOp::min: result = std::min(result, value); break;
      case ReduceOp::max: result = std::max(result, value); break;
      default: result += value;
    }
  }
  if (call.op != ReduceOp::avg) return element<T>(result);
  if constexpr (std::is_integral_v<T>) {
    return static_cast<T>(element<T>(result) / call.ranks);
  } else {
    using Accumulator = std::conditional_t<std::is_same_v<T, double>, double, float>;
    return static_cast<T>(static_cast<Accumulator>(result) / static_cast<Accumulator>(call.ranks));
  }
}

template <class T>
T expected(const Call& call, std::int64_t index, std::int64_t output_count) {
  switch (call.collective) {
    case Collective::all_reduce:
    case Collective::reduce: return reduced<T>(call, index);
    case Collective::reduce_scatter: return reduced<T>(call, call.rank * output_count + index);
    case Collective::broadcast: return element<T>(input_value(call, 0, index));
    case Collective::all_gather:
    case Collective::all_to_all: break;
  }
  const std::int64_t block = output_count / call.ranks;
  const std::int64_t start = call.collective == Collective::all_to_all ? call.rank * block : 0;
  return element<T>(input_value(call, static_cast<int>(index / block), start + index % block));
}

}  // namespace

void write_input(const Call& call, const Tensor& input) {
  visit_dtype(input.dtype(), [&]<class T>(std::type_identity<T>) {
    std::int64_t index = 0;
    for (T& value : input.span<T>()) value = element<T>(input_value(call, call.rank, index++));
  });
}

void fill(const Tensor& tensor, int value) {
  visit_dtype(tensor.dtype(),
              [&]<class T>(std::type_identity<T>) { std::ranges::fill(tensor.span<T>(), element<T>(value)); });
}

std::int64_t count_wrong(const Call& call, const Tensor& output) {
  if (call.collective == Collective::reduce && call.rank != 0) return 0;
  return visit_dtype(output.dtype(), [&]<class T>(std::type_identity<T>) {
    std::int64_t index = 0;
    std::int64_t wrong = 0;
    for (const T value : output.span<T>()) wrong += value == expected<T>(call, index++, output.numel()) ? 0 : 1;
    return wrong;
  });
}

}  // namespace tutti::cli
