#pragma once

#include <cstdint>
#include <vector>

#include "base/recycling.hpp"

namespace tutti {

/// What this rank knows of a member of a group. A member's state only ever moves down this list.
enum class MemberState : std::uint8_t {
  present,
  shrinking,    ///< The member makes no more calls, but still votes.
  unreachable,  ///< The connection to the member has broken, though the member may live on.
  closed,
  exited,  ///< The member has closed all its groups, and never opened this one. Only a scope tells this from a death.
  dead,    ///< The member is proven to have ended without closing.
};

/// Who is in a group, and which members have left it, as far as this rank knows.
struct Membership {
  [[nodiscard]] int size() const noexcept { return static_cast<int>(world_ranks.size()); }
  [[nodiscard]] bool has_left(int member) const noexcept { return states[member] != MemberState::present; }

  /// Moves `member` on to `state`, and returns whether that is news. A member that has closed or exited stays so.
  bool note_departure(int member, MemberState state) {
    const MemberState before = states[member];
    if (before >= state || before == MemberState::closed || before == MemberState::exited) return false;
    states[member] = state;
    if (before == MemberState::present) left.push_back(member);
    const bool is_lost = state == MemberState::unreachable || state == MemberState::dead;
    if (is_lost && before != MemberState::unreachable) dead.push_back(member);
    return true;
  }

  std::uint64_t context = 0;  ///< The group's id. Every member computes the same one.
  int rank = 0;
  bool is_scope = false;
  std::vector<int> world_ranks;
  RecycledVector<MemberState> states;  ///< Each member's state, by rank. Empty in a fake world.
  std::vector<int> left;               ///< The members that have left, in the order in which they did.
  std::vector<int> dead;               ///< The members that are dead or unreachable.
};

}  // namespace tutti
