#pragma once

#include <cstdint>
#include <span>
#include <tutti/call_kind.hpp>

#include "algorithms/topology.hpp"

namespace tutti::algorithms {

/// All that a schedule depends on. The fields mean what they do in `Collective`.
struct PlanKey {
  CallKind kind = CallKind::barrier;
  int rank = 0;
  int size = 1;
  int root = 0;
  std::int64_t count = 0;
  std::int64_t width = 1;  ///< As `Reduction::width`.
  /// Up to this many elements, fewer messages save more than fewer bytes would.
  std::int64_t small_count = 0;
  bool is_in_place = false;
  /// For `all_reduce` in place, every rank has mapped every other's tensor. For a `broadcast` or a message, the sender
  /// has mapped those of its receivers.
  bool is_mapped = false;
  /// The schedule chooses its own links, and sees to it that no rank finishes before all have compared their calls.
  /// Otherwise there is a link to every other rank, in rank order, or the one link of a send or a receive.
  bool is_sparse = false;
  /// The group's topology. Null if the group is flat, and then the schedule is not sparse.
  const Topology* topology = nullptr;
  std::uint64_t topology_id = 0;  ///< Tells apart two topologies that have had the same address.

  bool operator==(const PlanKey&) const = default;
};

/// Each rank's share of the input and of the output. Empty means `PlanKey::count` each.
struct Shares {
  std::span<const std::int64_t> input;
  std::span<const std::int64_t> output;
};

/// The index of `rank`'s link to `peer`, in a schedule that is not sparse.
constexpr int link_to(int peer, int rank) noexcept { return peer < rank ? peer : peer - 1; }
/// The peer at `rank`'s link with this index, in a schedule that is not sparse.
constexpr int peer_at(int link, int rank) noexcept { return link < rank ? link : link + 1; }

}  // namespace tutti::algorithms
