#pragma once

#include <tutti/error.hpp>

#include <deque>

#include "simulator/expectation.hpp"

/// What happened in a run, for the checkers to read afterwards.
namespace tutti::simulator {

/// The outcome of something that one rank waited for.
struct Outcome {
  [[nodiscard]] bool has_succeeded() const noexcept { return ended != never && !error; }
  [[nodiscard]] bool has_failed_with(errc code) const noexcept { return error && error->code() == code; }

  Instant began = never;
  Instant ended = never;
  Instant resumed;  ///< When the rank had last been frozen or computing, as of the end.
  std::optional<Error> error;
  bool has_wrong_output = false;
};

/// One call of `shrink`. Ranks are the old group's.
struct Attempt {
  int rank = 0;
  std::vector<int> excluded;
  Outcome outcome{};
  std::vector<int> survivors{};  ///< Empty if the attempt gave no group.
  std::int64_t resume_point = 0;
};

struct Epoch {
  /// The world's name for a rank of one of the script's groups.
  [[nodiscard]] int world_rank(int group, int rank) const { return members[script.groups[group][rank]]; }

  std::vector<int> members;  ///< Ranks of the world.
  Script script;
  std::deque<Expectation> expectations{};        ///< By step.
  std::vector<std::vector<Outcome>> outcomes{};  ///< By step, then by rank in its group.
  std::deque<Outcome> closings{};
  std::deque<Attempt> attempts{};
  int arrivals = 0;  ///< Members that have got the group.
};

/// A fault that has been injected. Ranks are the world's.
struct InjectedFault {
  Fault::Kind kind;
  int rank;
  int peer;  ///< The other end of a link, or else `rank`.
  Instant began;
  Instant ended;
  bool is_scripted = false;  ///< Whether the fault is how an absent rank stays away.
};

struct History {
  std::deque<Epoch> epochs;
  std::vector<InjectedFault> injected_faults;
  std::vector<Instant> resets;  ///< These excuse nothing but the failure of a call whose data was lost.
};

}  // namespace tutti::simulator
