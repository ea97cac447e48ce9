#include "native/endpoint_table.hpp"

namespace tutti::native {

EndpointTable::EndpointTable(transport::Network& network, transport::RecvPlacement& placement)
    : network_(network), placement_(placement), params_(network.params()) {
  grow();
}

/// Covers one new rank at a time, so that the next call goes on from where one that threw stopped.
void EndpointTable::grow() {
  const int size = network_.size();
  by_rank_.reserve(size);
  all_.reserve(size);
  const std::span<const int> hosts = network_.hosts();
  for (auto rank = static_cast<int>(by_rank_.size()); rank < size; ++rank) {
    const bool is_local = hosts[rank] == hosts[network_.rank()];
    by_rank_.push_back(is_local && rank != network_.rank() ? open(rank) : nullptr);
    has_other_hosts_ |= !is_local;
  }
}

Endpoint& EndpointTable::make(int world_rank) {
  cover(world_rank);
  TUTTI_ASSERT(world_rank < std::ssize(by_rank_));
  std::unique_ptr<Endpoint>& endpoint = by_rank_[world_rank];
  if (!endpoint) endpoint = open(world_rank);
  return *endpoint;
}

/// Makes an endpoint and lists it in `all_`, which has the capacity.
std::unique_ptr<Endpoint> EndpointTable::open(int world_rank) {
  transport::Channel& channel = network_.channel(world_rank);
  auto endpoint = std::make_unique<Endpoint>(world_rank, channel, params_, pools_);
  all_.push_back(endpoint.get());
  all_deliver_on_flush_ &= channel.capabilities().delivers_on_flush;
  channel.set_placement(placement_);
  return endpoint;
}

bool EndpointTable::poll_other_hosts() {
  const bool has_moved = network_.poll(accepted_peers_);
  for (const int peer : accepted_peers_) find_or_make(peer);
  accepted_peers_.clear();
  return has_moved;
}

bool EndpointTable::is_connected(int world_rank) const noexcept {
  const Endpoint* peer = find(world_rank);
  return peer != nullptr && peer->is_connected();
}

std::uint64_t EndpointTable::sent_to(int world_rank) const noexcept {
  const Endpoint* peer = find(world_rank);
  return peer == nullptr ? 0 : peer->departed();
}

bool EndpointTable::has_heard(int world_rank, std::uint64_t position) const noexcept {
  if (!is_connected(world_rank)) return position == 0 || position == end_of_frames;
  return by_rank_[world_rank]->has_received(position);
}

}  // namespace tutti::native
