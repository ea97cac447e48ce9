#pragma once

#include <memory>
#include <optional>
#include <span>

#include "algorithms/topology.hpp"
#include "base/list.hpp"
#include "call/membership.hpp"

namespace tutti::native {

class Endpoint;
struct Transfer;
struct InGroup;

/// A group's membership, with what the native backend keeps for that group.
struct GroupView : Membership {
  int highest_world_rank = 0;
  bool spans_hosts = false;
  bool is_broken = false;                          ///< A transfer has failed the group, so the others must not go on.
  std::unique_ptr<algorithms::Topology> topology;  ///< Null if the group is flat.
  /// The most bytes that an `EagerAllReduce` may have. Set, with `peers`, at the first call that may be one.
  std::optional<std::size_t> short_bytes;
  std::vector<Endpoint*> peers;         ///< The other members of a flat group, in the order of `algorithms::peer_at`.
  List<Transfer, InGroup> transfers{};  ///< The group's transfers that have not been released.
};

/// Makes every member of `group` present, and works out its topology. `hosts` has each world rank's host.
void locate(GroupView& group, std::span<const int> hosts);

}  // namespace tutti::native
