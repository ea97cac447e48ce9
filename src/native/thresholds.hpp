#pragma once

#include "native/group_view.hpp"
#include "transport/network.hpp"

/// The sizes at which a group changes schedule. Each is the same on every member, and lies as near as it can to where
/// the two schedules cost the same, so that bandwidth does not dip there.
namespace tutti::native {

/// A tensor of fewer bytes than this is never worth a mapping in every peer.
inline constexpr std::size_t min_mapped_bytes = 8 << 10;

/// A step of fewer bytes than this is copied to its peer, which is quicker than to lend it and wait.
inline constexpr std::size_t min_lent_bytes = 32 << 10;

/// From this size, a tensor that is only received is offered to its sender, so that both ranks copy.
inline constexpr std::size_t min_written_bytes = 128 << 10;

/// The largest tensor that `group` reduces or broadcasts in the fewest messages, and not the fewest bytes.
std::size_t small_bytes(const GroupView& group, const transport::TransportParams& params) noexcept;

/// The smallest tensor that a group on one host reduces where it lies, if its members can map it.
std::size_t mapped_bytes(const GroupView& group, const transport::TransportParams& params) noexcept;

}  // namespace tutti::native
