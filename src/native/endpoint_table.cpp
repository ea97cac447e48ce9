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
  polled_.reserve(size);
  ready_peers_.reserve(size);
  const std::span<const int> hosts = network_.hosts();
  for (auto rank = static_cast<int>(by_rank_.size()); rank < size; ++rank) {
    const bool is_local = hosts[rank] == hosts[network_.rank()];
    by_rank_.push_back(is_local && rank != network_.rank() ? open(rank) : nullptr);
    has_other_hosts_ |= !is_local;
    has_signalled_ |= !is_local;
  }
}

Endpoint& EndpointTable::make(int world_rank) {
  cover(world_rank);
  TUTTI_ASSERT(world_rank < std::ssize(by_rank_));
  std::unique_ptr<Endpoint>& endpoint = by_rank_[world_rank];
  if (!endpoint) endpoint = open(world_rank);
  return *endpoint;
}

/// Makes an endpoint, and may list it in `polled_`, which has the capacity.
std::unique_ptr<Endpoint> EndpointTable::open(int world_rank) {
  transport::Channel& channel = network_.channel(world_rank);
  auto endpoint = std::make_unique<Endpoint>(world_rank, channel, params_, pools_);
  channel.capabilities().is_signalled ? void(has_signalled_ = true) : polled_.push_back(endpoint.get());
  all_deliver_on_flush_ &= channel.capabilities().delivers_on_flush;
  channel.set_placement(placement_);
  return endpoint;
}

void EndpointTable::activate_ready() {
  network_.take_ready(ready_peers_);
  for (; !ready_peers_.empty(); ready_peers_.pop_back()) find_or_make(ready_peers_.back()).activate();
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
  if (!is_connected(world_rank) && (position == 0 || position == end_of_frames)) return true;
  const Endpoint* peer = find(world_rank);
  return peer != nullptr && peer->has_received(position);
}

}  // namespace tutti::native
