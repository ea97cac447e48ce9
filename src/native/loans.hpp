#pragma once

#include "native/transfer.hpp"

/// A chunk that lies in shared memory is *lent* to a peer on its host: the frame says where it is, and the peer reads
/// it there and acknowledges it. That works in every schedule, and each rank decides for itself, chunk by chunk.
namespace tutti::native::loans {

/// How many lent chunks a flow may have unacknowledged. They take no room in a channel.
inline constexpr int window_chunks = 64;

/// The loan of `chunk`, if that lies in shared memory. The transfer keeps the lease until it is released.
std::optional<transport::shm::Loan> find(Transfer& transfer, transport::shm::Arena& arena,
                                         std::span<const std::byte> chunk);

/// Whether `frame` has a loan in place of its chunk.
inline bool is_loan(const RecvFrame& frame) noexcept {
  return frame.header.type() == FrameType::data && frame.header.extension_bytes > 0;
}

/// The data that the first frame of `flow` lends. Throws if that is not `bytes` of memory that can be mapped.
const std::byte* borrow(const PeerState& link, Flow& flow, std::size_t bytes, transport::Network& network);

/// Whether what has been read of that data is what its owner lent. If not, the owner's call has failed.
bool has_held(const Flow& flow) noexcept;

}  // namespace tutti::native::loans
