#include "transport/world_network.hpp"

#include <algorithm>
#include <atomic>

#include "base/raise.hpp"

namespace tutti::transport {

WorldNetwork::WorldNetwork(const bootstrap::Job& job, std::unique_ptr<RankResources> resources,
                           bootstrap::BootstrapResult& bootstrapped, const Doorbell& doorbell)
    : rank_(job.rank), resources_(std::move(resources)), shm_channels_(job.size) {
  std::vector<bootstrap::PeerInfo>& ranks = bootstrapped.ranks;
  for (int peer = 0; peer < job.size; ++peer) {
    peers_.add(
        {.host = bootstrapped.hosts[peer], .address = ranks[peer].address, .local_name = ranks[peer].local_name});
  }
  ranks[rank_].fds.push_back(Descriptor::duplicate(resources_->arena->fd()));
  ranks[rank_].fds.push_back(Descriptor::duplicate(doorbell.fd()));
  open_shm_channels(ranks);
  if (!ranks[rank_].address) return;
  sockets_ = std::make_unique<tcp::Sockets>(job.size, params().chunk_bytes + max_extension_bytes, job.may_use_io_uring,
                                            Doorbell(Descriptor::duplicate(doorbell.fd())), traffic_);
}

void WorldNetwork::open_shm_channels(std::vector<bootstrap::PeerInfo>& ranks) {
  const std::span<const int> host_of = peers_.hosts();
  const auto own_index = static_cast<int>(std::ranges::count(host_of.first(rank_), host_of[rank_]));
  for (int peer = 0, index = 0; peer < size(); ++peer) {
    if (host_of[peer] != host_of[rank_]) continue;
    std::vector<Descriptor>& fds = ranks[peer].fds;
    shm::PeerHandles handles{.memory = std::move(fds[0]), .doorbell = std::move(fds[1])};
    shm_channels_[peer] = std::make_unique<shm::ShmChannel>(resources_->layout, resources_->inbound, own_index, index++,
                                                            std::move(handles), traffic_);
    local_peers_.push_back(peer);
  }
}

int WorldNetwork::add_peer(const net::Address& address) {
  if (!sockets_) raise(errc::unsupported, "a world that started without TCP cannot take another peer");
  const int peer = size();
  // The table comes last: after a failure, the empty slots are harmless, and the next peer takes them.
  shm_channels_.resize(peer + 1);
  sockets_->add_peer(peer);
  return peers_.add({.host = peer, .address = address});
}

Channel& WorldNetwork::channel(int peer) {
  if (shm_channels_[peer]) return *shm_channels_[peer];
  return sockets_->channel(peer);
}

void WorldNetwork::take_ready(std::vector<int>& peers) {
  if (sockets_) sockets_->take_ready(peers);
  if (!resources_->layout.is_signalled()) return;
  shm::ReadyFlags(resources_->inbound).take(local_peers_.size(), [&](std::size_t sender) {
    peers.push_back(local_peers_[sender]);
  });
}

void WorldNetwork::give_up_on(int peer) noexcept {
  if (sockets_) sockets_->give_up_on(peer);
}

void WorldNetwork::flush() noexcept {
  if (sockets_) sockets_->flush();
}

bool WorldNetwork::is_delivering(int peer) const noexcept { return sockets_ && sockets_->is_delivering(peer); }

void WorldNetwork::request_wakeup() noexcept {
  if (sockets_) sockets_->request_wakeup();
  shm::sleep_flag(resources_->inbound).store(1, std::memory_order_relaxed);
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

std::shared_ptr<shm::PeerSegment> WorldNetwork::map(int peer, const shm::Segment& segment) noexcept {
  try {
    return shm_channels_[peer] ? shm_channels_[peer]->map(segment) : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }
}

Route WorldNetwork::route(int peer) const {
  const PeerEntry& entry = peers_[peer];
  Route route{.transport = Transport::shared_memory, .host = entry.host};
  if (!shm_channels_[peer]) {
    route.transport = sockets_->uses_io_uring() ? Transport::tcp_io_uring : Transport::tcp_sockets;
  }
  if (entry.address) {
    route.address = entry.address.host();
    route.port = entry.address.port();
  }
  return route;
}

}  // namespace tutti::transport
