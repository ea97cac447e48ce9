#pragma once

#include <tutti/group.hpp>

#include <functional>

#include "simulator/scenario.hpp"

namespace tutti::simulator {

/// As in "all_reduce(f32, 20, sum, root 1, key 0)".
std::string text_of(const Step& step);

/// A step that one rank has started.
struct Started {
  Work work;
  std::function<std::vector<float>()> output;  ///< Once it has succeeded.
};

/// Makes the call through the public API. `random` decides whether its tensors are strided.
Started start(const Step& step, const Group& group, Random& random);

/// What a step must give, worked out serially and with none of the library's code.
class Expectation {
 public:
  /// `hosts` has a label for each member of the step's group.
  Expectation(const Step& step, std::vector<int> hosts) : step_(step), hosts_(std::move(hosts)) {}

  std::vector<float> output_of(int rank);

 private:
  const std::vector<float>& reduction();

  Step step_;
  std::vector<int> hosts_;
  std::optional<std::vector<float>> reduction_;
};

}  // namespace tutti::simulator
