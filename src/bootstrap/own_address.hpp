#pragma once

#include <span>

#include "bootstrap/job.hpp"
#include "net/resolver.hpp"

/// Which of its addresses rank 0 gives to other hosts. A rank that asks for a port lists its own, so that rank 0 can
/// avoid one that both hosts have, as they may on `docker0` or behind NAT.
namespace tutti::bootstrap {

/// This host's addresses, those likeliest to be reached from another host first. There is at least one, and loopback
/// only if there is no other. `store` is the address of the store's host, if the store is on the network.
std::vector<net::Address> list_own_addresses(const Job& job, const net::Address& store, const Deadline& limit);

/// The address at which a host that listed `theirs` can reach this one.
net::Address choose_address(const Job& job, const net::Address& store, std::span<const net::Address> theirs,
                            const Deadline& limit);

}  // namespace tutti::bootstrap
