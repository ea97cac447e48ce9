#pragma once

#include <cstdlib>
#include <numeric>

#include "mesh/checks.hpp"
#include "support/ranks.hpp"

namespace tutti::test {

using Task = asio::awaitable<void>;
using Ints = std::vector<int>;

/// `on_ranks`, on TUTTI_BACKEND.
inline void on_backend(int size, const std::function<Task(Group)>& program) {
  const char* backend = std::getenv("TUTTI_BACKEND");
  on_ranks(size, program, {.backend = backend == nullptr ? "" : backend});
}

/// `first`, `first + 1` and so on, as `i32`.
inline Tensor counting(const Shape& shape, int first = 0) {
  Tensor tensor = Tensor::empty(shape, DType::i32);
  std::iota(tensor.span<int>().begin(), tensor.span<int>().end(), first);
  return tensor;
}

}  // namespace tutti::test
