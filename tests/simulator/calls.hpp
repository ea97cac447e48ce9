#pragma once

#include <tutti/group.hpp>

#include <functional>

#include "simulator/operands.hpp"

namespace tutti::simulator {

/// A step that one rank has started.
struct Started {
  Work work;
  /// Reads the result, once the step has succeeded. Sizes and a source that the call has found out follow the elements.
  /// It holds no handle of a step that can be a producer.
  std::function<Values()> output;
  /// The tensor that the step fills, if it can be a producer.
  Tensor tensor{};
  /// The memory of the step's borrowed tensors.
  std::shared_ptr<void> memory{};
};

/// Whether `start` can put `step` in a batch.
bool can_be_batched(const Step& step);

/// Makes the call through the public API, on `calls`, which is `group` or a batch of it. `input` is the result of the
/// step's producer, if it has one. `random` decides what kind of memory the other tensors have.
Started start(const Step& step, const Group& group, const AllocatingCalls& calls,
              const std::optional<AsyncTensor>& input, Random& random);

}  // namespace tutti::simulator
