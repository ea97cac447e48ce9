#pragma once

#include <cstdint>
#include <vector>

namespace tutti {

/// What this rank knows of a member of a group. A member's state only ever moves down this list.
enum class MemberState : std::uint8_t {
  present,
  shrinking,    ///< The member makes no more calls, but still votes.
  unreachable,  ///< The connection to the member has broken, though the member may live on.
  closed,
  dead,  ///< The member is proven to have ended without closing.
};

/// Who is in a group, and which members have left it, as far as this rank knows.
struct Membership {
  [[nodiscard]] int size() const noexcept { return static_cast<int>(world_ranks.size()); }
  [[nodiscard]] bool has_left(int member) const noexcept { return states[member] != MemberState::present; }

  /// Moves `member` on to `state`, and returns whether that is news. A member that has closed stays closed.
  bool note_departure(int member, MemberState state) {
    const MemberState before = states[member];
    if (before >= state || before == MemberState::closed) return false;
    states[member] = state;
    if (before == MemberState::present) left.push_back(member);
    if (before != MemberState::unreachable && state != MemberState::shrinking && state != MemberState::closed) {
      dead.push_back(member);
    }
    return true;
  }

  std::uint64_t context = 0;  ///< The group's id. Every member computes the same one.
  int rank = 0;
  bool is_scope = false;
  std::vector<int> world_ranks;
  std::vector<MemberState> states;  ///< Each member's state, by rank. Empty in a fake world.
  std::vector<int> left;            ///< The members that have left, in the order in which they did.
  std::vector<int> dead;            ///< The members that are dead or unreachable.
};

}  // namespace tutti
