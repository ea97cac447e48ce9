// Timing in `shrink` that takes dozens of ranks and several attempts to reach through the public calls.
#include "engine/election.hpp"

#include <doctest/doctest.h>

namespace tutti::engine {
namespace {

TEST_CASE("the ballots of earlier attempts do not delay a takeover") {
  constexpr Duration patience = std::chrono::seconds(1);
  const Instant roll_closes = Instant() + 16 * patience;
  native::Membership group;
  group.rank = 1;
  group.world_ranks = {0, 1, 2};
  group.standings.resize(3);

  // Rank 2 gave up at round 40. Rank 0 is first in line, but has come late and so still waits for it.
  Election election(group);
  Vote vote;
  vote.promised = {.round = 40, .proposer = 2};
  election.hear(2, vote);
  vote.is_waiting = true;
  election.hear(0, vote);
  election.join({}, 0, roll_closes, patience);

  Instant now{};
  for (; now != never; now = election.next_step(now)) {
    while (election.step(now)) {
    }
    if (election.vote().promised.proposer == group.rank) break;
  }
  CHECK(now == roll_closes + 2 * patience);
}

}  // namespace
}  // namespace tutti::engine
