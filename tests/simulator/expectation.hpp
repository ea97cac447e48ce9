#pragma once

#include <optional>

#include "simulator/operands.hpp"

namespace tutti::simulator {

/// What a step must give, worked out serially and with none of the library's code.
class Expectation {
 public:
  /// `members` are the step's group, as ranks of the world, and `hosts` has a label for each rank of that. `producer`
  /// is the expectation of the step's producer, if it has one.
  Expectation(const Step& step, std::vector<int> members, std::span<const int> hosts, Expectation* producer)
      : step_(step), members_(std::move(members)), hosts_(hosts), producer_(producer) {}

  Values output_of(int rank);

 private:
  [[nodiscard]] int size() const noexcept { return static_cast<int>(members_.size()); }
  Values input_of(int rank, std::int64_t offset, std::int64_t count);
  /// What goes from one rank to another, in a call that only moves data.
  Values part(int from, int to);
  const Values& reduction();
  Values coalesced_output_of(int rank);
  [[nodiscard]] Values split_of(int rank) const;

  Step step_;
  std::vector<int> members_;
  std::span<const int> hosts_;
  Expectation* producer_;
  std::optional<Values> reduction_;
  std::vector<Expectation> coalesced_;
};

}  // namespace tutti::simulator
