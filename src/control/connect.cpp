#include "control/connect.hpp"

#include "bootstrap/neighbours.hpp"
#include "control/overlay.hpp"
#include "control/socket_links.hpp"
#include "transport/world_network.hpp"

namespace tutti::control {

Connections connect_world(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit,
                          bootstrap::Rendezvous rendezvous) {
  std::unique_ptr<transport::RankResources> resources;
  const auto provide_fds = [&](const std::vector<bootstrap::PeerInfo>& ranks, const std::vector<int>& hosts) {
    resources = std::make_unique<transport::RankResources>(job.rank, ranks, hosts);
    return std::vector{resources->arena->fd(), doorbell.fd()};
  };
  bootstrap::BootstrapResult result =
      bootstrap::run_bootstrap(job, transport::own_metadata(), provide_fds, limit, std::move(rendezvous));
  const net::Address address = result.ranks[job.rank].address;

  auto network = std::make_unique<transport::WorldNetwork>(job, std::move(resources), result, doorbell);
  auto links = std::make_unique<SocketLinks>(job, result, *network);
  Connections connections{.data = std::move(network), .control = nullptr, .address = address};
  if (job.size <= bootstrap::max_meshed_world) {
    connections.control = std::move(links);
  } else {
    connections.control = std::make_unique<Overlay>(job.rank, job.size, std::move(links));
  }
  return connections;
}

}  // namespace tutti::control
