#pragma once

#include <tutti/reduction.hpp>
#include <tutti/tensor.hpp>

#include <optional>
#include <string>
#include <vector>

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

/// The line's `id`, if it has one.
std::optional<std::string> id_of(const std::string& line);

/// Throws the reason if the line is malformed, or in another format.
Case parse(const std::string& line);

/// Runs a case in a world of its own. Throws the reason if it fails.
void run(const Case& test, const std::string& backend);

}  // namespace tutti::conformance
