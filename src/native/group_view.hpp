#pragma once

#include <memory>
#include <span>

#include "algorithms/topology.hpp"
#include "base/list.hpp"
#include "call/membership.hpp"

namespace tutti::native {

class Endpoint;
struct Transfer;
struct InGroup;

struct Peer {
  Endpoint* endpoint;
  int rank;
};

/// A group's membership, with what the native backend keeps for that group.
struct GroupView : Membership {
  int highest_world_rank = 0;
  bool spans_hosts = false;
  bool is_broken = false;  ///< A transfer has failed the group, so the others must not go on.
  std::shared_ptr<const algorithms::Topology> topology;  ///< Null if the group is flat.
  std::uint64_t topology_id = 0;                         ///< The context of the group that worked out `topology`.
  /// The most bytes that a short call gives one rank. It is 0 if the group cannot take the fast path.
  std::size_t short_bytes = 0;
  RecycledVector<Peer> peers;           ///< The other members, from the group's first short collective on.
  List<Transfer, InGroup> transfers{};  ///< The group's transfers that have not been released.
};

/// Makes every member of `group` present, and works out its topology. `hosts` has each world rank's host.
void locate(GroupView& group, std::span<const int> hosts);
/// As `locate`, for a group with the same members as `other`.
void locate_like(GroupView& group, const GroupView& other);

}  // namespace tutti::native
