#pragma once

#include <span>

#include "elastic/messages.hpp"

namespace tutti::elastic {

/// What one member tells the others in each round of a `grow`.
struct Report {
  static Report parse(std::string_view text);
  [[nodiscard]] std::string text() const;

  int place;
  int local_rank;
  bool has_timed_out;
  std::vector<Application> joiners;  ///< Those that wait at this member, oldest first.
};

struct GrowRules {
  int min_size;
  int max_size;
  bool replaces_dead;
};

/// Who is in a grown world, and in what order. Every member computes the same one from the same reports.
struct Plan {
  Plan(std::span<const Report> reports, const GrowRules& rules);

  [[nodiscard]] int size() const noexcept { return static_cast<int>(places.size()); }

  std::vector<Application> joiners;  ///< Empty unless there are enough for `min_size`.

  // These two have the old members first, and then the joiners.

  /// Each process's place: its rank, if every gap that the dead have left were filled.
  std::vector<int> places;
  std::vector<int> ranks;

  std::vector<int> local_ranks;  ///< By rank in the grown world, with `newcomer` for each joiner.
};

}  // namespace tutti::elastic
