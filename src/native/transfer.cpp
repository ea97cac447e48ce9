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

[[gnu::noinline]] PeerState* Transfer::look_up_link(const Endpoint& peer) noexcept {
  const std::optional<int> rank = group().rank_of(peer.world_rank());
  if (!rank) return nullptr;
  if (!is_sparse) return *rank == group().rank ? nullptr : &links[algorithms::link_to(*rank, group().rank)];
  const std::optional<int> link = schedule.find_link(*rank);
  return link ? &links[*link] : nullptr;
}

}  // namespace tutti::native
