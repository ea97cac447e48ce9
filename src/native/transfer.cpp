#include "native/transfer.hpp"

#include <fmt/format.h>

namespace tutti::native {

void PeerState::refuse_chunk() const {
  throw Error(errc::mismatch, fmt::format("rank {} sent a chunk of the wrong length", rank), {rank});
}

std::shared_ptr<transport::shm::PeerSegment> PeerState::map(transport::Network& network,
                                                            const transport::shm::Segment& segment) const {
  if (std::shared_ptr<transport::shm::PeerSegment> found = network.map(peer->world_rank(), segment)) return found;
  const int own = transfer->group().rank;
  throw Error(errc::exhausted, fmt::format("rank {} cannot map the tensor of rank {}", own, rank), {own});
}

}  // namespace tutti::native
