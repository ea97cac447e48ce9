#pragma once

#include <compare>

#include "base/clock.hpp"
#include "base/rank_set.hpp"
#include "call/membership.hpp"

namespace tutti::runtime {

/// What the members of a group agree on when it shrinks.
struct Survivors {
  RankSet ranks;
  std::int64_t progress = 0;  ///< The least that any of them gave. That of a shrink is its number of completed calls.
};

/// A proposal's number. Round 0 stands for none.
struct Ballot {
  std::int32_t round = 0;
  std::int32_t proposer = 0;

  auto operator<=>(const Ballot&) const = default;
};

/// All that a member has to say. It tells every other member whenever any of it changes.
struct PaxosState {
  /// Throws if it names a rank that a group of `size` lacks.
  static PaxosState read(ByteReader& reader, int size);
  void write(ByteWriter& writer) const;

  bool is_waiting = false;  ///< The member is in `shrink`, and so fit to be a survivor.
  std::int64_t progress = 0;
  RankSet excluded;  ///< The ranks that it was told to leave out, or cannot reach.
  Ballot promised;
  Ballot accepted;
  Survivors survivors;  ///< The value that it accepted.
  /// The member has told all of `promised` and `accepted` before, and so they may be counted. Were it to die between
  /// telling one member and the next, a vote could otherwise count at the first and be unknown to the second.
  bool is_repeated = true;
  bool is_final = false;
};

/// One member's part in choosing the survivors: single-decree Paxos, in which ranks that are proven dead or have closed
/// leave the count. It sends nothing and reads no clock. docs/control-plane.md shows why it is safe.
class MembershipPaxos {
 public:
  explicit MembershipPaxos(const Membership& group) : group_(group), votes_(group.size()) {}

  void hear(int rank, PaxosState vote);

  /// Members that have neither joined nor left by `join_window_ends` may be left out. `takeover_delay` is how long
  /// another proposer is given at first.
  void join(const std::vector<int>& excluded, std::int64_t progress, Instant join_window_ends, Duration takeover_delay);
  /// Stops this member from waiting. It may join again, and what it has promised stands.
  void withdraw() noexcept;

  /// Returns whether this member's vote has changed. It must then be sent before the next step.
  bool step(Instant now);
  /// When a step may be due, even if nothing is heard.
  [[nodiscard]] Instant next_step(Instant now) const noexcept;

  [[nodiscard]] const PaxosState& vote() const noexcept { return votes_[group_.rank]; }
  /// The members that count, and have not followed the latest ballot.
  [[nodiscard]] std::vector<int> missing() const;

 private:
  PaxosState& own() noexcept { return votes_[group_.rank]; }
  [[nodiscard]] bool counts(int rank) const noexcept;
  [[nodiscard]] bool is_quorum(Ballot PaxosState::* stage) const noexcept;
  [[nodiscard]] std::vector<int> wanted_ranks() const;
  [[nodiscard]] bool has_join_window_ended(Instant now) const;
  [[nodiscard]] std::vector<int> waiting_ranks() const;
  [[nodiscard]] Survivors choose() const;
  [[nodiscard]] Duration patience(Instant now) const noexcept;
  [[nodiscard]] bool has_proposer() const noexcept;

  void promise(Ballot ballot) noexcept;
  void accept(Survivors survivors) noexcept;
  bool note_unreachable();
  bool follow();
  bool lead(Instant now);
  bool propose(Instant now);

  const Membership& group_;
  std::vector<PaxosState> votes_;    // The latest vote of each member, dead or alive.
  Instant join_window_due_ = never;  // The join window ends `takeover_delay_` after a step has seen this pass.
  Instant join_window_ends_ = never;
  Duration takeover_delay_{};
  Instant takes_over_ = never;
  int rounds_seen_ = 0;  // Since it last joined. Each lengthens the takeover delay.
};

}  // namespace tutti::runtime
