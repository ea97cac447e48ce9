#include "net/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <linux/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::net {
namespace {

Address end_of(const Descriptor& socket, decltype(::getsockname)* query) noexcept {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  return query(socket.get(), generic, &size) == 0 ? Address(generic) : Address();
}

void enable_option(const Descriptor& socket, int level, int option) noexcept {
  const int on = 1;
  ::setsockopt(socket.get(), level, option, &on, sizeof on);
}

/// A non-blocking socket without Nagle's delay. The sockets that a listener accepts inherit its options.
Descriptor new_tcp_socket(const Address& address) noexcept {
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (socket) enable_option(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

bool is_link_local(const sockaddr& address) noexcept {
  return address.sa_family == AF_INET6 &&
         IN6_IS_ADDR_LINKLOCAL(&reinterpret_cast<const sockaddr_in6&>(address).sin6_addr);
}

}  // namespace

Address::Address(const sockaddr* address) noexcept {
  if (address->sa_family == AF_INET) std::memcpy(&storage_, address, sizeof(sockaddr_in));
  if (address->sa_family != AF_INET6) return;
  std::memcpy(&storage_, address, sizeof storage_);
  if (!IN6_IS_ADDR_V4MAPPED(&storage_.sin6_addr)) return;
  const sockaddr_in plain{.sin_family = AF_INET,
                          .sin_port = storage_.sin6_port,
                          .sin_addr = {storage_.sin6_addr.s6_addr32[3]},
                          .sin_zero = {}};
  storage_ = {};
  std::memcpy(&storage_, &plain, sizeof plain);
}

Address Address::local_of(const Descriptor& socket) noexcept { return end_of(socket, ::getsockname); }
Address Address::remote_of(const Descriptor& socket) noexcept { return end_of(socket, ::getpeername); }

Address Address::with_port(std::uint16_t port) const noexcept {
  Address changed = *this;
  changed.storage_.sin6_port = htons(port);
  return changed;
}

bool Address::is_loopback() const noexcept {
  if (family() == AF_INET6) return IN6_IS_ADDR_LOOPBACK(&storage_.sin6_addr);
  sockaddr_in plain{};
  std::memcpy(&plain, &storage_, sizeof plain);
  return family() == AF_INET && ntohl(plain.sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
}

bool Address::is_same_host(const Address& other) const noexcept {
  return std::memcmp(with_port(0).data(), other.with_port(0).data(), size()) == 0;
}

std::string Address::host() const {
  std::array<char, NI_MAXHOST> name{};
  const bool is_known = ::getnameinfo(data(), size(), name.data(), name.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  return is_known ? name.data() : "no address";
}

std::string Address::text() const {
  return family() == AF_INET6 ? fmt::format("[{}]:{}", host(), port()) : fmt::format("{}:{}", host(), port());
}

std::string host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

Address route_to(const Address& peer) {
  const Descriptor probe(::socket(peer.family(), SOCK_DGRAM | SOCK_CLOEXEC, 0));
  const Address target = peer.with_port(9);  // Connecting a datagram socket only picks its route, but needs a port.
  if (probe && ::connect(probe.get(), target.data(), target.size()) == 0) return Address::local_of(probe).with_port(0);
  if (is_shortage(errno)) raise_errno("find a route");
  return {};
}

std::vector<Interface> list_interfaces(InterfaceFilter filter) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) raise_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(first, ::freeifaddrs);
  std::vector<Interface> interfaces;
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      const sockaddr* address = entry->ifa_addr;
      if (address == nullptr || address->sa_family != family) continue;
      const bool is_usable = (entry->ifa_flags & IFF_UP) != 0 && !is_link_local(*address);
      if (filter == InterfaceFilter::usable && !is_usable) continue;
      interfaces.push_back({.name = entry->ifa_name,
                            .address = Address(address),
                            .has_carrier = (entry->ifa_flags & IFF_LOWER_UP) != 0});
    }
  }
  return interfaces;
}

Address address_of_interface(std::string_view names, std::string_view setting, int family) {
  std::vector<Interface> interfaces = list_interfaces();
  // They are listed family by family, so this puts the wanted one first.
  const auto is_wanted = [&](const Interface& one) { return one.address.family() == family; };
  std::ranges::rotate(interfaces, std::ranges::find_if(interfaces, is_wanted));
  for (std::string_view rest = names; !rest.empty();) {
    const std::string_view name = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(rest.size(), name.size() + 1));
    const auto found = std::ranges::find(interfaces, trimmed(name), &Interface::name);
    if (found != interfaces.end()) return found->address;
  }
  std::vector<std::string> choices;
  for (const Interface& interface : interfaces) {
    if (std::ranges::count(choices, interface.name) == 0) choices.push_back(interface.name);
  }
  reject("{}='{}' names no interface that is up and has an address: this host has {}", setting, names,
         choices.empty() ? "none" : joined(choices));
}

Descriptor listen_at(const Address& address) {
  const std::string action = "listen at " + address.text();
  Descriptor socket = new_tcp_socket(address);
  if (!socket) raise_errno(action);
  enable_option(socket, SOL_SOCKET, SO_REUSEADDR);
  if (::bind(socket.get(), address.data(), address.size()) != 0 || ::listen(socket.get(), SOMAXCONN) != 0) {
    raise_errno(action);
  }
  return socket;
}

Descriptor start_connecting(const Address& address) {
  Descriptor socket = new_tcp_socket(address);
  if (!socket || ::connect(socket.get(), address.data(), address.size()) == 0 || errno == EINPROGRESS) return socket;
  const int cause = errno;
  socket = Descriptor();
  errno = cause;
  return {};
}

}  // namespace tutti::net
