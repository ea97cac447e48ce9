#include "kernels/scan.hpp"

#include <cstring>
#include <limits>

namespace tutti::kernels {
namespace {

template <class T>
T identity_of(ReduceOp op) noexcept {
  if constexpr (std::is_integral_v<T>) {
    if (op == ReduceOp::min) return std::numeric_limits<T>::max();
    if (op == ReduceOp::max) return std::numeric_limits<T>::min();
    return static_cast<T>(op == ReduceOp::band ? -1 : (op == ReduceOp::product ? 1 : 0));
  } else if constexpr (std::is_enum_v<T>) {
    return {};
  } else {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    if (op == ReduceOp::min || op == ReduceOp::max) return T(op == ReduceOp::min ? infinity : -infinity);
    return T(op == ReduceOp::product ? 1.0F : 0.0F);
  }
}

void fill_with_identity(ReduceOp op, DType dtype, std::byte* sink, std::int64_t count) {
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    const T identity = identity_of<T>(op);
    for (std::int64_t index = 0; index < count; ++index) std::memcpy(sink + (index * sizeof(T)), &identity, sizeof(T));
  });
}

}  // namespace

void combine(const Reduction& reduction, DType source_dtype, DType sink_dtype, int ranks,
             std::span<const std::byte* const> sources, std::span<std::byte* const> sinks, std::int64_t count) {
  const ReduceOp op = reduction.op();
  if (op == ReduceOp::custom) return reduce_custom(reduction, sources, sinks, count);
  reduce({.op = op == ReduceOp::premul_sum ? ReduceOp::sum : op,
          .source_dtype = source_dtype,
          .sink_dtype = sink_dtype,
          .divisor = ranks},
         sources, sinks, count);
}

/// It starts from the last sink, so that no source is needed once its own sink has been written.
void scan(const Reduction& reduction, DType source_dtype, DType sink_dtype, bool is_exclusive,
          std::span<const std::byte* const> sources, std::span<std::byte* const> sinks, std::int64_t count) {
  for (auto rank = static_cast<int>(sinks.size()) - 1; rank >= 0; --rank) {
    const int operands = is_exclusive ? rank : rank + 1;
    if (operands == 0 && reduction.op() != ReduceOp::custom) {
      fill_with_identity(reduction.op(), sink_dtype, sinks[rank], count);
    } else {
      combine(reduction, source_dtype, sink_dtype, operands, sources.first(std::max(operands, 1)),
              sinks.subspan(rank, 1), count);
    }
  }
}

}  // namespace tutti::kernels
