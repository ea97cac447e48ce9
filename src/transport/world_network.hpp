#pragma once

#include <memory>
#include <vector>

#include "bootstrap/bootstrap.hpp"
#include "transport/network.hpp"
#include "transport/peer_table.hpp"
#include "transport/rank_resources.hpp"
#include "transport/shm/shm_channel.hpp"
#include "transport/tcp/sockets.hpp"

namespace tutti::transport {

/// The network of a real world: shared rings to the ranks of this host, and TCP to all other peers.
class WorldNetwork final : public Network {
 public:
  /// Takes the descriptors that this host's ranks handed over in `bootstrapped`, and leaves its links and acceptor.
  /// Peers ring `doorbell` to wake this rank.
  WorldNetwork(const bootstrap::Job& job, std::unique_ptr<RankResources> resources,
               bootstrap::BootstrapResult& bootstrapped, const Doorbell& doorbell);

  /// Adds a peer after start-up, and returns its id. The peer is reached by TCP and counts as a host of its own, since
  /// rings are laid out at start-up. Add it to the control plane before the network is next used.
  /// Throws `unsupported` in a world without TCP. If it throws, no peer was added.
  int add_peer(const net::Address& address);

  [[nodiscard]] const PeerTable& peers() const noexcept { return peers_; }
  /// The TCP connections, or null in a world without TCP.
  [[nodiscard]] tcp::Sockets* sockets() noexcept { return sockets_.get(); }

  [[nodiscard]] std::uint64_t world_id() const noexcept override { return resources_->world_id; }
  [[nodiscard]] int rank() const noexcept override { return rank_; }
  [[nodiscard]] int size() const noexcept override { return static_cast<int>(peers_.hosts().size()); }
  [[nodiscard]] TransportParams params() const noexcept override { return resources_->params; }
  [[nodiscard]] std::span<const int> hosts() const noexcept override { return peers_.hosts(); }
  [[nodiscard]] int ranks_on_host() const noexcept override { return static_cast<int>(local_peers_.size()); }
  Channel& channel(int peer) override;

  bool poll() override { return sockets_ && sockets_->poll(); }
  void take_ready(std::vector<int>& peers) override;
  void flush() noexcept override;
  [[nodiscard]] bool is_delivering(int peer) const noexcept override;
  [[nodiscard]] bool is_healing() const noexcept override { return sockets_ && sockets_->is_healing(); }
  void give_up_on(int peer) noexcept override;
  [[nodiscard]] bool is_mid_frame() const noexcept override { return sockets_ && sockets_->is_mid_frame(); }
  [[nodiscard]] int descriptor() const noexcept override { return sockets_ ? sockets_->descriptor() : -1; }

  void request_wakeup() noexcept override;
  [[nodiscard]] bool is_oversubscribed() const noexcept override { return resources_->is_oversubscribed; }

  shm::Arena& arena() noexcept override { return *resources_->arena; }
  std::shared_ptr<shm::PeerSegment> map(int peer, const shm::Segment& segment) noexcept override;

  [[nodiscard]] const Traffic& traffic() const noexcept override { return traffic_; }
  [[nodiscard]] Route route(int peer) const override;

 private:
  void open_shm_channels(std::vector<bootstrap::PeerInfo>& ranks);

  int rank_;
  std::unique_ptr<RankResources> resources_;
  PeerTable peers_;
  Traffic traffic_;
  std::vector<std::unique_ptr<shm::ShmChannel>> shm_channels_;  // By peer, and null for one of another host.
  std::vector<int> local_peers_;                                // By their numbers within this host.
  std::unique_ptr<tcp::Sockets> sockets_;
};

}  // namespace tutti::transport
