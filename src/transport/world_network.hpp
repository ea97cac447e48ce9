#pragma once

#include "rendezvous/job.hpp"
#include "transport/network.hpp"

namespace tutti::transport {

/// Meets the other ranks of `job`, and gives shared memory to those on this host and TCP to the rest. Blocks.
/// Peers will ring `doorbell`.
std::unique_ptr<Network> connect_world(const rendezvous::Job& job, const Doorbell& doorbell, const Patience& patience);

}  // namespace tutti::transport
