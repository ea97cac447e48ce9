#pragma once

#include "net/resolver.hpp"

/// Where a store's server listens.
namespace tutti::stores {

/// Listens, on one port, at each of `addresses` that this host has. Port 0 takes a free one. Throws if the port is
/// taken, or if this host has none of them.
std::vector<Descriptor> listen_at_each(const std::vector<net::Address>& addresses);

/// The wildcard addresses that, between them, stand for every address of this host.
std::vector<net::Address> every_address(std::uint16_t port);

/// Where to listen for clients that call `host`, which here resolves to `named`. That is `named` itself, except for a
/// name like the host's own on Debian, which is loopback here and something else elsewhere: then it is everywhere.
std::vector<net::Address> addresses_to_serve(const std::string& host, const std::vector<net::Address>& named);

/// An address at which this host can call `listener`.
net::Address reachable_address_of(const Descriptor& listener);

}  // namespace tutti::stores
