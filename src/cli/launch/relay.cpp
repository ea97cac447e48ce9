#include "cli/launch/relay.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <span>
#include <string_view>

namespace tutti::cli {
namespace {

constexpr std::size_t max_line_bytes = 1 << 20;
constexpr std::size_t pipe_bytes = 64 << 10;

/// Removes the complete lines from `pending` and returns them, labelled.
std::string take_lines(std::string& pending, std::string_view label) {
  std::string lines;
  std::string_view rest = pending;
  while (true) {
    const std::size_t newline = rest.find('\n');
    if (newline == std::string_view::npos && rest.size() <= max_line_bytes) break;
    const std::size_t length = std::min(newline, max_line_bytes);
    lines.append(label).append(rest.substr(0, length)).push_back('\n');
    rest.remove_prefix(length == newline ? length + 1 : length);
  }
  pending.erase(0, pending.size() - rest.size());
  return lines;
}

/// Reads the pipe once and passes on the complete lines. Returns false when the pipe is finished.
bool relay_once(const RelayedPipe& relayed, std::string& pending, std::span<char> buffer) {
  const ssize_t size = ::read(relayed.source.get(), buffer.data(), buffer.size());
  if (size < 0 && errno == EINTR) return true;
  if (size > 0) {
    pending.append(buffer.data(), size);
  } else if (!pending.empty()) {
    pending.push_back('\n');
  }
  return write_all(relayed.sink, take_lines(pending, relayed.label)) && size > 0;
}

}  // namespace

void relay_lines(std::vector<RelayedPipe> relays) {
  std::vector<char> buffer(pipe_bytes);
  std::vector<std::string> pending(relays.size());
  std::vector<pollfd> watched;
  watched.reserve(relays.size());
  for (const RelayedPipe& relayed : relays) {
    watched.push_back({.fd = relayed.source.get(), .events = POLLIN, .revents = 0});
  }

  for (std::size_t open = relays.size(); open > 0;) {
    if (::poll(watched.data(), watched.size(), -1) < 0) continue;
    for (std::size_t i = 0; i < relays.size(); ++i) {
      if (watched[i].revents == 0 || relay_once(relays[i], pending[i], buffer)) continue;
      relays[i].source = {};
      watched[i].fd = -1;
      --open;
    }
  }
}

}  // namespace tutti::cli
