#pragma once

// The program that every rank runs while one of them is short of something: each kind of call, once.

#include <tutti/tutti.hpp>

#include <functional>

namespace tutti::test {

inline constexpr int world_size = 3;

/// Who is to tell the other ranks when a step fails on one.
enum class Reporter : std::uint8_t {
  tutti,
  program,  ///< The step is not a collective, so peers know nothing of it.
};

struct Step {
  const char* name;
  std::function<Work()> start;
  std::function<bool()> is_right = [] { return true; };
  Reporter reporter = Reporter::tutti;
};

/// The groups all have the world's ranks in its order, so that an error's ranks mean the same in each.
struct Groups {
  Group world;
  Group spare;  ///< No step uses it.
  Group doomed;
  Group child;
  Group scope;
};

/// The steps of `rank`, which allocate nothing themselves. `groups.world` need not be set until the first runs.
std::vector<Step> steps_for(int rank, Groups& groups);

}  // namespace tutti::test
