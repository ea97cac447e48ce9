#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "rendezvous/job.hpp"

/// Whole messages over a stream during start-up, with descriptors if that is a Unix socket.
/// These calls block, and throw `timeout` or `aborted` when their `Patience` runs out.
namespace tutti::rendezvous {

struct Message {
  std::string text;
  std::vector<Descriptor> fds;
};

/// Returns false if the other end has gone.
bool send_message(const Descriptor& socket, std::string_view text, std::span<const int> fds, const Patience& patience);

/// Empty if the other end has gone.
std::optional<Message> receive_message(const Descriptor& socket, const Patience& patience);

/// Returns the index of a readable descriptor, or nothing at `until`.
std::optional<std::size_t> await_readable(std::span<const int> fds, const Patience& patience, Instant until = never);

/// Waits for an event on any of `watched`, and returns false if `until` comes first.
bool await_any(std::vector<pollfd>& watched, const Patience& patience, Instant until = never);

}  // namespace tutti::rendezvous
