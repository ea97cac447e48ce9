#pragma once

#include "simulator/cluster.hpp"

namespace tutti::simulator {

/// A rank's network in `cluster`. Between hosts it is the production `StreamChannel` over simulated sockets, and within
/// a host a stand-in for the shared rings. `doorbell` is its world's.
control::Connections join_cluster(Cluster& cluster, int rank, std::shared_ptr<const Doorbell> doorbell);

/// Only the control plane of `join_cluster`.
std::unique_ptr<control::ControlPlane> make_control_plane(Cluster& cluster, int rank);

}  // namespace tutti::simulator
