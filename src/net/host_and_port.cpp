#include "net/host_and_port.hpp"

#include <algorithm>
#include <cctype>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::net {
namespace {

bool may_be_in_host(char letter) noexcept {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
         std::string_view("-._:%").find(letter) != std::string_view::npos;
}

}  // namespace

std::string HostAndPort::text() const {
  const std::string name = host.find(':') == std::string::npos ? host : "[" + host + "]";
  return port ? fmt::format("{}:{}", name, *port) : name;
}

std::uint16_t parse_port(std::string_view text, std::string_view source) {
  const std::uint16_t port = parse_integer<std::uint16_t>(text).value_or(0);
  if (port == 0) reject("{}: the port '{}' must be a number from 1 to 65535", source, text);
  return port;
}

HostAndPort parse_host(std::string_view text, std::string_view source) {
  if (text.find("://") != std::string_view::npos) reject("{} must be a host's name or address, not a URL", source);
  std::string_view host = without_final_slashes(trimmed(text));
  std::string_view rest;
  if (host.starts_with('[')) {
    const std::size_t end = host.find(']');
    if (end == std::string_view::npos) reject("{} has a '[' but no ']'", source);
    rest = trimmed(host.substr(end + 1));
    host = host.substr(1, end - 1);
  } else if (std::ranges::count(host, ':') == 1) {
    rest = host.substr(host.find(':'));
    host.remove_suffix(rest.size());
  }
  host = trimmed(host);
  if (host.empty()) reject("{} names no host", source);
  if (!std::ranges::all_of(host, may_be_in_host) || (!rest.empty() && !rest.starts_with(':'))) {
    reject("{} does not name one host: a name or address has only letters, digits and any of \"-._:\"", source);
  }
  // The name of an interface, which may follow an IPv6 address, keeps its case.
  const std::size_t scope = std::min(host.find('%'), host.size());
  return {.host = lower_case(host.substr(0, scope)).append(host.substr(scope)),
          .port = rest.empty() ? std::nullopt : std::optional(parse_port(trimmed(rest.substr(1)), source))};
}

std::string_view without_final_slashes(std::string_view text) noexcept {
  return trimmed(text.substr(0, text.find_last_not_of('/') + 1));
}

}  // namespace tutti::net
