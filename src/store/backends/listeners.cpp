#include "store/backends/listeners.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::stores {

using net::Address;

namespace {

/// A socket to try things on. Empty, with `errno` set, if this host allows none of that family.
Descriptor probe_of_family(int family) {
  Descriptor probe(::socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!probe && is_shortage(errno)) raise_errno("create a socket");
  return probe;
}

/// Whether this host has the address, or it stands for all that the host has.
bool can_bind(const Address& address) {
  const Descriptor probe = probe_of_family(address.family());
  if (!probe) return errno != EAFNOSUPPORT;
  const Address any_port = address.with_port(0);
  return ::bind(probe.get(), any_port.data(), any_port.size()) == 0 || errno != EADDRNOTAVAIL;
}

/// Whether `host`, which resolves to loopback here, does so on every host.
bool means_loopback_everywhere(std::string_view host) {
  if (net::is_literal(host)) return true;
  if (host.ends_with('.')) host.remove_suffix(1);
  return host == "localhost" || host.starts_with("localhost.") || host.ends_with(".localhost") ||
         host == "ip6-localhost" || host == "ip6-loopback" || host == "localhost4" || host == "localhost6";
}

}  // namespace

std::vector<Address> every_address(std::uint16_t port) {
  const Address any_v4 = net::resolve("0.0.0.0", port).front();
  const Address any_v6 = net::resolve("::", port).front();
  const Descriptor probe = probe_of_family(AF_INET6);
  int is_v6_only = 0;
  socklen_t size = sizeof is_v6_only;
  if (!probe || ::getsockopt(probe.get(), IPPROTO_IPV6, IPV6_V6ONLY, &is_v6_only, &size) != 0) return {any_v4};
  return is_v6_only != 0 ? std::vector{any_v4, any_v6} : std::vector{any_v6};
}

Address reachable_address_of(const Descriptor& listener) {
  const Address bound = Address::local_of(listener);
  const bool is_wildcard = bound.host() == "::" || bound.host() == "0.0.0.0";
  if (!is_wildcard) return bound;
  const Address loopback = net::resolve("::1", bound.port()).front();
  return bound.family() == AF_INET6 && can_bind(loopback) ? loopback : net::resolve("127.0.0.1", bound.port()).front();
}

std::vector<Descriptor> listen_at_each(const std::vector<Address>& addresses) {
  std::vector<Descriptor> listeners;
  std::vector<std::string> hosts;
  std::uint16_t port = addresses.front().port();
  for (const Address& address : addresses) {
    if (std::ranges::count(hosts, address.host()) > 0) continue;
    hosts.push_back(address.host());
    if (!can_bind(address)) continue;
    listeners.push_back(net::listen_at(address.with_port(port)));
    port = Address::local_of(listeners.back()).port();
  }
  if (listeners.empty()) {
    reject("cannot serve the store at {}, port {}: this host has no such address", joined(hosts), port);
  }
  return listeners;
}

std::vector<Address> addresses_to_serve(const std::string& host, const std::vector<Address>& named) {
  const bool is_disguised = !means_loopback_everywhere(host) && std::ranges::all_of(named, &Address::is_loopback);
  return is_disguised ? every_address(named.front().port()) : named;
}

}  // namespace tutti::stores
