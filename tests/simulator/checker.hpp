#pragma once

#include <map>
#include <stdexcept>

#include "simulator/history.hpp"

namespace tutti::simulator {

/// A promise that the library has broken.
struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// How often each promise has been put to the test.
using Tally = std::map<std::string_view, std::int64_t>;

/// These throw a `Violation` for the first broken promise that they find in an epoch.
void check_calls(const History& history, int epoch, Tally& tally);
void check_shrink(const History& history, int epoch, Duration timeout, Tally& tally);

/// More than it ever takes a runnable rank to be scheduled.
inline constexpr Duration scheduling = 10ms;

/// Whether something ended by its deadline, or else as soon as its rank ran again, give or take the time that ranks
/// have to answer a status request.
inline bool is_punctual(const Outcome& outcome, Duration timeout) noexcept {
  constexpr Duration inquiry = 250ms;
  return outcome.ended == never ||
         outcome.ended <= std::max(outcome.began + timeout, outcome.resumed) + inquiry + scheduling;
}

inline bool contains(const std::vector<int>& ranks, int rank) noexcept { return std::ranges::count(ranks, rank) > 0; }

}  // namespace tutti::simulator
