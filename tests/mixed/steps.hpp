#pragma once

// The steps of which a mixed round is made. Each is one or more calls, and their serial reference.

#include <memory>
#include <random>

#include "suite/suite.hpp"

namespace tutti::test {

/// Seeded choices.
class Choices {
 public:
  explicit Choices(std::uint64_t seed) : random_(seed) {}

  int below(std::int64_t limit) { return static_cast<int>(random_() % limit); }
  bool one_in(int count) { return below(count) == 0; }
  std::uint64_t seed() { return random_(); }
  /// A size from 0 to 2^bits, with each order of magnitude as likely.
  int size(int bits) { return below(std::int64_t{2} << below(bits)); }
  /// The numbers below `count`, in any order.
  std::vector<int> permutation(int count);

 private:
  std::mt19937_64 random_;
};

/// A group, as members and others know it.
struct Team {
  std::vector<int> world_ranks;
  Group group;  ///< Empty if this rank is not a member.
};

/// Where a step runs. It is the same on every rank.
struct Setting {
  std::span<const Team> teams;  ///< The first is the world.
  int team = 0;
  std::uint64_t key = 0;
  int number = 0;  ///< No other step of the round has it, so it can be a tag or a key.
  std::uint64_t seed = 0;

  [[nodiscard]] const Group& group() const { return teams[team].group; }
};

/// Calls that this rank has started, without waiting for any, and the memory that they borrow.
class Step {
 public:
  Step() = default;
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;
  virtual ~Step() = default;

  /// Waits, and compares the results with the reference.
  [[nodiscard]] virtual Task verify() const = 0;
};

struct StepKind {
  const char* name;
  std::unique_ptr<Step> (*start)(const Setting& setting);
  bool needs_world = false;  ///< Every rank starts it, and it chooses its own teams.
};

/// The kinds of step. Each is listed as often as it should be chosen.
std::span<const StepKind> step_kinds();

}  // namespace tutti::test
