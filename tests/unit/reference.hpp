#pragma once

// Slow, plain arithmetic to test against. It shares no code with the library.

#include <tutti/dtype.hpp>
#include <tutti/reduction.hpp>

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tutti::reference {

using Bytes = std::vector<std::byte>;

/// The value of an f16 or bf16 encoding.
double decode_half(DType dtype, std::uint16_t bits);

/// The nearest f16 or bf16, the even one on a tie. Every NaN becomes the positive quiet one.
std::uint16_t encode_half(DType dtype, double value);

/// Floats that test rounding to f16 or bf16: each value, each tie, their neighbours, and a sweep of all the rest.
std::vector<float> rounding_cases(DType dtype);

/// What `kernels::reduce` must write.
Bytes reduce(ReduceOp op, DType source, DType sink, int divisor, const std::vector<Bytes>& sources);

/// What `kernels::premultiply` must write.
Bytes premultiply(DType source, DType sink, double factor, const Bytes& values);

/// Pairs neighbours, level by level, until one value is left.
template <class T, class Combine>
T fold_pairs(std::vector<T> level, Combine combine) {
  while (level.size() > 1) {
    for (std::size_t i = 0; i < level.size(); i += 2) {
      level[i / 2] = i + 1 < level.size() ? combine(level[i], level[i + 1]) : level[i];
    }
    level.resize((level.size() + 1) / 2);
  }
  return level[0];
}

}  // namespace tutti::reference
