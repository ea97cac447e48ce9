#pragma once

#include "bootstrap/bootstrap.hpp"
#include "control/control_plane.hpp"
#include "transport/network.hpp"

namespace tutti::control {

/// One rank's two ways to its peers. The control plane must be destroyed first, so that peers never take an orderly end
/// for a broken link.
struct Connections {
  std::unique_ptr<transport::Network> data;
  std::unique_ptr<ControlPlane> control;
  net::Address address{};  ///< Where this rank takes TCP connections, if it does.
};

/// Blocks until the ranks of `job` have met. Peers ring `doorbell` to wake this rank.
Connections connect_world(const bootstrap::Job& job, const Doorbell& doorbell, const Deadline& limit,
                          bootstrap::Rendezvous rendezvous = {});

}  // namespace tutti::control
