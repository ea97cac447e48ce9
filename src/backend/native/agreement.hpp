#pragma once

#include "backend/native/transfer.hpp"

/// What open frames say, and whether a peer's agrees with this rank's call.
namespace tutti::native {

/// Fills in the note that `transfer` sends to every peer, unless that is a location.
void write_note(Transfer& transfer) noexcept;

/// Takes in a peer's open frame for a collective. Returns the error if the calls differ.
std::optional<Error> compare_collective(Link& link, const Parcel& open);

/// Takes in a send's open frame, as the envelope of a receive. Returns the error if that cannot hold it.
std::optional<Error> compare_message(Link& link, const Parcel& open, std::size_t chunk_bytes);

/// Why `transfer` can never finish, given the members that have left its group.
std::optional<Error> find_lost_peer(const Transfer& transfer);

/// The error for a call that needs `rank`, which has left.
Error lost_peer(const Membership& group, int rank);

/// Whether every rank that takes part is known to have made the call.
bool is_agreed(const Transfer& transfer) noexcept;

/// The ranks that `transfer` is waiting for, and whether they have made the call at all.
struct Laggards {
  std::vector<int> ranks;
  bool have_called = false;
};
Laggards find_laggards(const Transfer& transfer);

}  // namespace tutti::native
