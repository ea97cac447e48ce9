#include "bootstrap/own_address.hpp"

#include <algorithm>

namespace tutti::bootstrap {
namespace {

constexpr std::size_t max_listed_addresses = 64;

/// The host's name only helps to choose between interfaces, so a slow name server is not waited for.
constexpr Duration own_name_limit = std::chrono::milliseconds(250);

bool is_public(const Address& address) noexcept { return address && !address.is_loopback(); }

bool lists(std::span<const Address> addresses, const Address& address) {
  return std::ranges::any_of(addresses, [&](const Address& listed) { return listed.is_same_host(address); });
}

bool is_plugged_in(const std::vector<Interface>& interfaces, const Address& address) {
  return std::ranges::any_of(
      interfaces, [&](const Interface& one) { return one.has_carrier && one.address.is_same_host(address); });
}

/// Empty if the name does not resolve, or if there are not several interfaces to choose from.
std::vector<Address> addresses_of_own_name(std::vector<Interface> interfaces, const Deadline& patience) {
  std::erase_if(interfaces, [](const Interface& one) { return !one.has_carrier || !is_public(one.address); });
  if (std::ranges::adjacent_find(interfaces, std::not_equal_to(), &Interface::name) == interfaces.end()) return {};
  try {
    const Instant deadline = std::min(patience.deadline, Clock::now() + own_name_limit);
    return resolve(host_name(), 0, {.deadline = deadline, .cancel_fd = patience.cancel_fd});
  } catch (const Error& error) {
    if (error.code() != errc::invalid_argument && error.code() != errc::timeout) throw;
    return {};
  }
}

Address address_of_chosen_interface(const Job& job, const Address& store, const Address& peer) {
  return address_of_interface(job.interface, "TUTTI_SOCKET_IFNAME", (is_public(store) ? store : peer).family());
}

}  // namespace

std::vector<Address> list_own_addresses(const Job& job, const Address& store, const Deadline& patience) {
  if (!job.interface.empty()) return {address_of_chosen_interface(job, store, {})};
  const std::vector<Interface> interfaces = list_interfaces();
  std::vector<Address> own;
  const auto add = [&](const Address& address) {
    if (is_public(address) && own.size() < max_listed_addresses && !lists(own, address)) own.push_back(address);
  };
  const auto add_if_plugged_in = [&](const Address& address) {
    if (is_plugged_in(interfaces, address)) add(address);
  };
  // Every rank reaches the store, so the way there is the best sign.
  if (store) add(route_to(store));
  if (own.empty()) std::ranges::for_each(addresses_of_own_name(interfaces, patience), add_if_plugged_in);
  // An address that is reserved for documentation, so only a default route leads to it. Nothing is sent.
  add_if_plugged_in(route_to(resolve("192.0.2.1", 0).front()));
  for (const bool has_carrier : {true, false}) {
    for (const Interface& interface : interfaces) {
      if (interface.has_carrier == has_carrier) add(interface.address);
    }
  }
  return own.empty() ? resolve("127.0.0.1", 0) : own;
}

Address choose_address(const Job& job, const Address& store, std::span<const Address> theirs,
                       const Deadline& patience) {
  if (!job.interface.empty()) return address_of_chosen_interface(job, store, theirs.empty() ? Address() : theirs[0]);
  const std::vector<Interface> interfaces = list_interfaces();
  std::vector<Address> targets{store};
  targets.insert(targets.end(), theirs.begin(), theirs.end());
  for (const Address& target : targets) {
    const Address source = target ? route_to(target) : Address();
    if (is_public(source) && is_plugged_in(interfaces, source) && !lists(theirs, source)) return source;
  }
  // The rank that asks is another user's on this host, or there is no route to it.
  return list_own_addresses(job, store, patience).front();
}

}  // namespace tutti::bootstrap
