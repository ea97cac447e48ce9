#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <numeric>
#include <optional>
#include <vector>

#include "base/recycling.hpp"

namespace tutti {

/// What this rank knows of a member of a group. A member's state only ever moves down this list.
enum class MemberState : std::uint8_t {
  present,
  shrinking,    ///< The member makes no more calls, but still votes.
  unreachable,  ///< The connection to the member has broken, though the member may live on.
  silent,       ///< The member has been unheard for `silence_timeout`, though it may live on.
  ended,        ///< The member no longer exists, and no rank has seen whether it closed first.
  closed,
  exited,  ///< The member has closed all its groups, and never opened this one. Only a scope tells this from a death.
  dead,    ///< The member is proven to have ended without closing.
};

/// Whether a member's state is a fault in itself, even for calls that do not need that member.
constexpr bool is_lost(MemberState state) noexcept {
  return state == MemberState::unreachable || state == MemberState::silent || state == MemberState::dead;
}

/// Who is in a group, and which members have left it, as far as this rank knows.
struct Membership {
  [[nodiscard]] int size() const noexcept { return static_cast<int>(world_ranks.size()); }
  [[nodiscard]] bool has_left(int member) const noexcept { return states[member] != MemberState::present; }

  /// Sets `by_world_rank`, which `rank_of` needs.
  void index_ranks() {
    if (std::ranges::is_sorted(world_ranks)) return;
    std::vector<int> members(world_ranks.size());
    std::iota(members.begin(), members.end(), 0);
    std::ranges::sort(members, {}, [this](int member) { return world_ranks[member]; });
    by_world_rank = std::make_shared<const std::vector<int>>(std::move(members));
  }

  /// The rank in this group of a rank of the world.
  [[nodiscard]] std::optional<int> rank_of(int world_rank) const noexcept {
    const auto member_at = [this](int place) { return by_world_rank ? (*by_world_rank)[place] : place; };
    int first = 0;
    for (int end = size(); first < end;) {
      const int middle = first + ((end - first) / 2);
      world_ranks[member_at(middle)] < world_rank ? first = middle + 1 : end = middle;
    }
    if (first == size() || world_ranks[member_at(first)] != world_rank) return std::nullopt;
    return member_at(first);
  }

  /// Moves `member` on to `state`, and returns whether that is news. A member that has closed or exited stays so.
  bool note_departure(int member, MemberState state) {
    const MemberState before = states[member];
    if (before >= state || before == MemberState::closed || before == MemberState::exited) return false;
    states[member] = state;
    if (before == MemberState::present) left.push_back(member);
    if (state == MemberState::ended) ended.push_back(member);
    const bool is_listed = is_lost(before) || (before == MemberState::ended && std::ranges::count(dead, member) > 0);
    if (is_lost(state) && !is_listed) dead.push_back(member);
    return true;
  }

  std::uint64_t context = 0;  ///< The group's id. Every member computes the same one.
  int rank = 0;
  bool is_scope = false;
  std::vector<int> world_ranks;
  /// The members in order of their world ranks. Null if that is their own order.
  std::shared_ptr<const std::vector<int>> by_world_rank;
  RecycledVector<MemberState> states;  ///< Each member's state, by rank. Empty in a fake world.
  std::vector<int> left;               ///< The members that have left, in the order in which they did.
  std::vector<int> dead;               ///< The members that are lost, or once were.
  std::vector<int> ended;              ///< The members that are `ended`, or once were.
};

}  // namespace tutti
