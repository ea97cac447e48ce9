#pragma once

#include <array>

#include "simulator/scenario.hpp"

/// What a step's salt decides: the sizes of its parts, and their elements. Ranks are the step's group's.
namespace tutti::simulator {

using Values = std::vector<float>;
using Shares = std::vector<std::int64_t>;

inline void append(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }

/// How many elements go from one rank to another.
std::int64_t share(const Step& step, int from, int to);
Shares shares_from(const Step& step, int from, int size);
Shares shares_to(const Step& step, int to, int size);
std::int64_t total(const Shares& shares);

/// How many elements the input of `rank` has.
std::int64_t input_count(const Step& step, int rank, int size);

/// Rounds each of `values` to the step's dtype.
void round_all(const Step& step, Values& values);

/// Elements of the input of `rank`, for a step that has no producer.
Values input_part(const Step& step, int rank, std::int64_t offset, std::int64_t count);

/// The calls that a coalesced step makes.
std::array<Step, 2> members_of(const Step& step);

/// What `rank` gives to a `split`.
struct SplitChoice {
  int color;
  int key;
};
SplitChoice split_choice(const Step& step, int rank);

}  // namespace tutti::simulator
