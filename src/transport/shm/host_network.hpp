#pragma once

#include "rendezvous/job.hpp"
#include "transport/network.hpp"

namespace tutti::transport::shm {

/// Meets the other ranks of `job`, which are all on this host, and connects to each. Blocks.
/// Peers will ring `doorbell`.
std::unique_ptr<Network> connect_host(const rendezvous::Job& job, const Doorbell& doorbell,
                                      const rendezvous::Patience& patience);

}  // namespace tutti::transport::shm
