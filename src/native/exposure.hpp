#pragma once

#include "native/endpoint_table.hpp"
#include "native/transfer.hpp"

/// An output that is a whole `Group::zeros` tensor is *exposed* to the peers, who then map it and write to it. That
/// takes another schedule, and so works only if every rank of the call has offered to.
namespace tutti::native::exposure {

/// Where the members of `group` can map a tensor of this rank's, if they can and it is long enough to be worth it.
std::optional<transport::shm::Segment> find_mappable(const GroupView& group, const EndpointTable& endpoints,
                                                     const std::byte* data, std::size_t bytes);

/// Puts this rank's offer in the transfer's extension, if it has one to make. Returns whether it has.
bool offer(Transfer& transfer, const EndpointTable& endpoints);

/// Whether every peer has made an offer. If so, maps the tensors that this rank is to write to, or throws.
bool accept_offers(Transfer& transfer, transport::Network& network);

}  // namespace tutti::native::exposure
