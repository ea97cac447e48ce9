#pragma once

#include <compare>

#include "base/bytes.hpp"
#include "base/clock.hpp"
#include "native/transfer.hpp"

namespace tutti::runtime {

/// What the members of a group agree on when it shrinks.
struct Survivors {
  std::vector<int> ranks;
  std::int64_t calls_completed = 0;  ///< On every one of them.
};

/// Round 0 stands for none.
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

  bool is_waiting = false;  ///< In `shrink`, and so fit to be a survivor.
  std::int64_t calls_completed = 0;
  std::vector<int> unwanted;  ///< Those that it was told to leave out, or cannot reach.
  Ballot promised;
  Ballot accepted;
  Survivors survivors;  ///< What it accepted.
  bool is_final = false;
};

/// One member's part in choosing the survivors: single-decree Paxos, in which ranks that are proven dead or have closed
/// leave the count. It sends nothing and reads no clock. docs/architecture.md shows why it is safe.
class MembershipPaxos {
 public:
  explicit MembershipPaxos(const Membership& group) : group_(group), votes_(group.size()) {}

  void hear(int rank, PaxosState vote);

  /// Members that have neither joined nor left by `roll_closes` may be left out. `patience` is how long another
  /// proposer is given at first.
  void join(const std::vector<int>& excluded, std::int64_t calls_completed, Instant roll_closes, Duration patience);
  /// It may join again. What it has promised stands.
  void withdraw() noexcept;

  /// Returns whether its own vote has changed. That must be sent before the next step, to its proposer last.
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
  [[nodiscard]] bool is_roll_closed(Instant now) const;
  [[nodiscard]] Survivors choose() const;
  [[nodiscard]] bool has_proposer() const noexcept;

  void promise(Ballot ballot) noexcept;
  bool note_unreachable();
  bool follow();
  bool lead(Instant now);
  bool propose(Instant now);

  const Membership& group_;
  std::vector<PaxosState> votes_;  // The latest of each member, dead or alive.
  Instant last_call_ = never;      // The roll closes `patience_` after a step has seen this pass.
  Instant roll_closes_ = never;
  Duration patience_{};
  Instant takes_over_ = never;
  int rounds_seen_ = 0;  // Since it last joined. Each makes it more patient.
};

}  // namespace tutti::runtime
