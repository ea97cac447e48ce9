#pragma once

#include "base/hash.hpp"
#include "native/transfer.hpp"

/// What announcements say, and whether a peer's agrees with this rank's call.
namespace tutti::native {

using tutti::describe;

/// This rank's checksum of an all_to_all's counts, where `counts_with(peer)` gives what it sends and what it expects.
/// Each count is added by its sender and subtracted by its receiver. So from the sum of all checksums, a rank learns in
/// one round that pairs which it is not part of agree too.
std::uint32_t count_checksum_of(const GroupView& group, const auto& counts_with) noexcept {
  const auto term = [](std::uint64_t from, std::uint64_t to, std::int64_t count) {
    return mix((from << 32U) | to, count);
  };
  if (group.size() <= 2) return 0;
  std::uint64_t checksum = 0;
  for (int peer = 0; peer < group.size(); ++peer) {
    if (peer == group.rank) continue;
    const auto [sent, expected] = counts_with(peer);
    checksum += term(group.rank, peer, sent) - term(peer, group.rank, expected);
  }
  return static_cast<std::uint32_t>(checksum);
}

/// Fills in the checksum or the shape that `transfer` announces.
void prepare_announcements(Transfer& transfer) noexcept;

/// Takes in where the peer's tensor lies, and returns whether `frame` says so.
bool read_location(PeerState& link, const RecvFrame& frame) noexcept;

/// Takes in a peer's announcement for a collective. Returns the error if the calls differ.
std::optional<Error> compare_collective(PeerState& link, const RecvFrame& announcement);

/// Takes in a send's announcement, as the envelope of a receive. Returns the error if the receive cannot hold it.
std::optional<Error> compare_message(PeerState& link, const RecvFrame& announcement, std::size_t chunk_bytes);

/// Why `transfer` can never finish, given the members that have left its group.
std::optional<Error> find_lost_peer(const Transfer& transfer);

/// What a member that has left has done, as in "has closed the group".
std::string_view describe(const Membership& group, int rank) noexcept;

/// The error for a call that needs `ranks`, which have left. This rank may be among them, if it shrinks the group.
Error lost_peers(const GroupView& group, const std::vector<int>& ranks);

/// Whether every rank that takes part is known to have made the call.
bool is_agreed(const Transfer& transfer) noexcept;

/// The linked ranks that have not made the call of `transfer`, or if all have, those that it waits for.
std::vector<int> find_stragglers(const Transfer& transfer);

/// Whether `transfer` is a send whose data is all in its channel, so that it reads the caller's memory no more.
bool is_buffered_send(const Transfer& transfer) noexcept;

/// Whether `transfer` can finish only if more frames go to or come from one of its peers.
bool needs_peers(const Transfer& transfer) noexcept;

/// A digest that changes whenever bytes arrive for `receive`, which must be matched, even within one chunk.
std::uint64_t receive_progress(const Transfer& receive) noexcept;

}  // namespace tutti::native
