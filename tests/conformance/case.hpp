#pragma once

#include <tutti/reduction.hpp>
#include <tutti/tensor.hpp>

#include <stdexcept>
#include <string>
#include <vector>

#include "conformance/shared_world.hpp"

namespace tutti::conformance {

using Tensors = std::vector<Tensor>;
using Sizes = std::vector<std::int64_t>;

/// One member's part in a case.
struct Part {
  Tensors inputs;
  Tensors outputs;
  Tensors grad_outputs;
  Tensors grad_inputs;
  Sizes input_splits;
  Sizes output_splits;
};

/// A line of collectives.jsonl. Its arguments are as the file has them: judging them is the library's job.
struct Case {
  std::string op;
  bool is_functional = false;
  bool has_backward = false;
  bool is_error = false;
  int world_size = 1;
  std::vector<int> group;
  DType dtype{};
  ReduceOp reduce_op = ReduceOp::sum;
  int root = 0;
  std::int64_t dim = 0;
  Sizes dims;
  std::vector<int> destinations;
  std::vector<Part> parts;  ///< By group rank.
};

/// Thrown for a case that is not to be run. Its text completes "skipped because".
struct Skipped : std::runtime_error {
  using runtime_error::runtime_error;
};
/// Throws `Skipped` unless the backend can run such a case. `op` is the case's reduction, if it has one.
void skip_unless_supported(int world_size, int group_size, DType dtype, std::optional<ReduceOp> op);

/// Compares by value, since the files cannot tell 0 from -0. A `bool` goes by its byte, which must be 0 or 1.
bool equal(const Tensor& a, const Tensor& b);

WorldCase world_case_of(const Case& test);

}  // namespace tutti::conformance
