#include "bootstrap/url.hpp"

#include <algorithm>
#include <cctype>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::bootstrap {
namespace {

std::string_view without_final_slashes(std::string_view text) noexcept {
  return trimmed(text.substr(0, text.find_last_not_of('/') + 1));
}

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

InitUrl::InitUrl(Setting given) : setting(std::move(given)) {
  std::string_view rest = setting.value;
  if (rest.empty()) return;
  if (const std::size_t separator = rest.find("://"); separator != std::string_view::npos) {
    scheme = lower_case(trimmed(rest.substr(0, separator)));
    rest.remove_prefix(separator + 3);
  } else if (rest.find(':') != std::string_view::npos &&
             without_final_slashes(rest).find('/') == std::string_view::npos) {
    scheme = "tcp";
  }
  if (scheme.empty()) {
    reject("{} is not a rendezvous address: use env://, tcp://HOST:PORT or file:///PATH", setting.text());
  }
  if (!is_built_in_scheme(scheme)) return;

  // A file's name may have a question mark of its own.
  const std::size_t mark = rest.rfind('?');
  const std::string_view query = mark == std::string_view::npos ? "" : rest.substr(mark + 1);
  const bool is_query = query.find('=') != std::string_view::npos && query.find('/') == std::string_view::npos;
  if (mark != std::string_view::npos && (scheme != "file" || is_query)) {
    read_query(query);
    rest = rest.substr(0, mark);
  }

  if (scheme == "file") {
    if (!rest.starts_with('/')) reject("{} needs an absolute path, as in file:///tmp/job", setting.text());
    path = rest;
  } else if (scheme == "tcp") {
    server = parse_host(rest, setting.text());
    if (!server.port) reject("{} needs a port, as in tcp://node1:29500 or tcp://[::1]:29500", setting.text());
  } else if (!without_final_slashes(rest).empty()) {
    reject("{} takes its address from MASTER_ADDR and MASTER_PORT: use env:// alone, or tcp://", setting.text());
  }
}

void InitUrl::read_query(std::string_view query) {
  while (!query.empty()) {
    const std::string_view pair = query.substr(0, query.find('&'));
    query.remove_prefix(std::min(query.size(), pair.size() + 1));
    const std::size_t equals = std::min(pair.find('='), pair.size());
    const std::string name = lower_case(trimmed(pair.substr(0, equals)));
    if (name.empty() || name == "use_libuv") continue;  // It chooses between PyTorch's servers.
    if (name != "rank" && name != "world_size") {
      reject("{} has the unknown parameter '{}': there are rank and world_size", setting.text(), name);
    }
    const std::string_view value = trimmed(pair.substr(std::min(equals + 1, pair.size())));
    (name == "rank" ? rank : world_size) = parse_number(fmt::format("{}: {}", setting.text(), name), value);
  }
}

}  // namespace tutti::bootstrap
