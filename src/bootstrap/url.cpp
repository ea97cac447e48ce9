#include "bootstrap/url.hpp"

#include <algorithm>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::bootstrap {

InitUrl::InitUrl(Setting given) : setting(std::move(given)) {
  std::string_view rest = setting.value;
  if (rest.empty()) return;
  if (const std::size_t separator = rest.find("://"); separator != std::string_view::npos) {
    scheme = lower_case(trimmed(rest.substr(0, separator)));
    rest.remove_prefix(separator + 3);
  } else if (rest.find(':') != std::string_view::npos &&
             net::without_final_slashes(rest).find('/') == std::string_view::npos) {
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
    server = net::parse_host(rest, setting.text());
    if (!server.port) reject("{} needs a port, as in tcp://node1:29500 or tcp://[::1]:29500", setting.text());
  } else if (!net::without_final_slashes(rest).empty()) {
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
