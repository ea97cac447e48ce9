#include "bootstrap/own_address.hpp"

#include <algorithm>

namespace tutti::bootstrap {
namespace {

constexpr std::size_t max_listed_addresses = 64;

/// The host's name only helps to choose between interfaces, so a slow name server is not waited for.
constexpr Duration own_name_limit = std::chrono::milliseconds(250);

bool is_public(const net::Address& address) noexcept { return address && !address.is_loopback(); }

bool lists(std::span<const net::Address> addresses, const net::Address& address) {
  return std::ranges::any_of(addresses, [&](const net::Address& listed) { return listed.is_same_host(address); });
}

bool is_plugged_in(const std::vector<net::Interface>& interfaces, const net::Address& address) {
  return std::ranges::any_of(
      interfaces, [&](const net::Interface& one) { return one.has_carrier && one.address.is_same_host(address); });
}

/// The addresses of this host's name. Empty if it does not resolve, or if there is no choice of interfaces.
std::vector<net::Address> addresses_of_own_name(std::vector<net::Interface> interfaces, const Deadline& limit) {
  std::erase_if(interfaces, [](const net::Interface& one) { return !one.has_carrier || !is_public(one.address); });
  if (std::ranges::adjacent_find(interfaces, std::not_equal_to(), &net::Interface::name) == interfaces.end()) return {};
  try {
    const Instant deadline = std::min(limit.deadline, Clock::now() + own_name_limit);
    return net::resolve(net::host_name(), 0, {.deadline = deadline, .cancel_fd = limit.cancel_fd});
  } catch (const Error& error) {
    if (error.code() != errc::invalid_argument && error.code() != errc::timeout) throw;
    return {};
  }
}

net::Address address_of_chosen_interface(const Job& job, const net::Address& store, const net::Address& peer) {
  return net::address_of_interface(job.interface, "TUTTI_SOCKET_IFNAME", (is_public(store) ? store : peer).family());
}

}  // namespace

std::vector<net::Address> list_own_addresses(const Job& job, const net::Address& store, const Deadline& limit) {
  if (!job.interface.empty()) return {address_of_chosen_interface(job, store, {})};
  const std::vector<net::Interface> interfaces = net::list_interfaces();
  std::vector<net::Address> own;
  const auto add = [&](const net::Address& address) {
    if (is_public(address) && own.size() < max_listed_addresses && !lists(own, address)) own.push_back(address);
  };
  const auto add_if_plugged_in = [&](const net::Address& address) {
    if (is_plugged_in(interfaces, address)) add(address);
  };
  // Every rank reaches the store, so the way there is the best sign.
  if (store) add(net::route_to(store));
  if (own.empty()) std::ranges::for_each(addresses_of_own_name(interfaces, limit), add_if_plugged_in);
  // An address that is reserved for documentation, so only a default route leads to it. Nothing is sent.
  add_if_plugged_in(net::route_to(net::resolve("192.0.2.1", 0).front()));
  for (const bool has_carrier : {true, false}) {
    for (const net::Interface& interface : interfaces) {
      if (interface.has_carrier == has_carrier) add(interface.address);
    }
  }
  return own.empty() ? net::resolve("127.0.0.1", 0) : own;
}

net::Address choose_address(const Job& job, const net::Address& store, std::span<const net::Address> theirs,
                            const Deadline& limit) {
  if (!job.interface.empty()) {
    return address_of_chosen_interface(job, store, theirs.empty() ? net::Address() : theirs[0]);
  }
  const std::vector<net::Interface> interfaces = net::list_interfaces();
  std::vector<net::Address> targets{store};
  targets.insert(targets.end(), theirs.begin(), theirs.end());
  for (const net::Address& target : targets) {
    const net::Address source = target ? net::route_to(target) : net::Address();
    if (is_public(source) && is_plugged_in(interfaces, source) && !lists(theirs, source)) return source;
  }
  // The rank that asks is another user's on this host, or there is no route to it.
  return list_own_addresses(job, store, limit).front();
}

}  // namespace tutti::bootstrap
