// Timing in `shrink` that takes dozens of ranks and several attempts to reach through the public calls.
#include "fault/paxos.hpp"

#include <doctest/doctest.h>

#include <array>

namespace tutti::runtime {
namespace {

TEST_CASE("the ballots of earlier attempts do not delay a takeover") {
  constexpr Duration takeover_delay = std::chrono::seconds(1);
  const Instant join_deadline = Instant() + 16 * takeover_delay;
  native::Membership group;
  group.rank = 1;
  group.world_ranks = {0, 1, 2};
  group.states.resize(3);

  // Rank 2 gave up at round 40. Rank 0 is the first proposer, but has come late and so still waits for it.
  MembershipPaxos paxos(group);
  PaxosState vote;
  vote.promised = {.round = 40, .proposer = 2};
  paxos.hear(2, vote);
  vote.is_waiting = true;
  paxos.hear(0, vote);
  paxos.join({}, 0, join_deadline, takeover_delay);

  Instant now{};
  for (; now != never; now = paxos.next_step(now)) {
    while (paxos.step(now)) {
    }
    if (paxos.vote().promised.proposer == group.rank) break;
  }
  CHECK(now == join_deadline + 2 * takeover_delay);
}

/// Ranks 0 and 1 cannot hear each other, but rank 2 hears both. Ranks 3 and 4 are silent, so there is no quorum.
TEST_CASE("proposers that hear of each other only through a third do not outbid each other without a pause") {
  constexpr Duration takeover_delay = std::chrono::seconds(1);
  constexpr int most_votes = 100;
  const Instant join_deadline = Instant() + 16 * takeover_delay;
  std::array<native::Membership, 3> groups;
  std::vector<MembershipPaxos> instances;
  for (int rank = 0; rank < 3; ++rank) {
    native::Membership& group = groups[rank];
    group.rank = rank;
    group.world_ranks = {0, 1, 2, 3, 4};
    group.states.resize(5);
    instances.emplace_back(group).join({}, 0, join_deadline, takeover_delay);
  }
  const auto publish = [&](int from) {
    for (int to = 0; to < 3; ++to) {
      if (to != from && (from == 2 || to == 2)) instances[to].hear(from, instances[from].vote());
    }
  };
  for (int rank = 0; rank < 3; ++rank) publish(rank);

  int votes = 0;
  for (Instant now{}; now < join_deadline + 16 * takeover_delay && votes < most_votes;) {
    const int before = votes;
    Instant next = never;
    for (int rank = 0; rank < 3; ++rank) {
      for (; instances[rank].step(now); ++votes) publish(rank);
      next = std::min(next, instances[rank].next_step(now));
    }
    if (votes == before) now = next;
  }
  CHECK(votes < most_votes);
  CHECK(instances[2].vote().promised.round > 1);  // They do still take over from each other.
}

}  // namespace
}  // namespace tutti::runtime
