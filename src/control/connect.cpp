#include "control/connect.hpp"

#include "bootstrap/bootstrap.hpp"
#include "control/dialer.hpp"
#include "control/full_mesh.hpp"
#include "transport/world_network.hpp"

namespace tutti::control {

Connections connect_world(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit) {
  std::unique_ptr<transport::RankResources> resources;
  const auto provide_fds = [&](const std::vector<bootstrap::PeerInfo>& ranks, const std::vector<int>& hosts) {
    resources = std::make_unique<transport::RankResources>(job.rank, ranks, hosts);
    return std::vector{resources->arena->fd(), doorbell.fd()};
  };
  bootstrap::BootstrapResult result = bootstrap::run_bootstrap(job, transport::own_metadata(), provide_fds, limit);

  auto network = std::make_unique<transport::WorldNetwork>(job, std::move(resources), result, doorbell);
  std::unique_ptr<Dialer> dialer;
  if (result.acceptor) {
    dialer = std::make_unique<Dialer>(job.rank, network->peers(), std::move(result.acceptor), *network->sockets());
  }
  auto mesh = std::make_unique<FullMesh>(result.ranks, std::move(dialer));
  return {.data = std::move(network), .control = std::move(mesh)};
}

}  // namespace tutti::control
