#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"
#include "rendezvous/job.hpp"

/// Messages and descriptors between processes of one user on one host, over Unix sockets that leave no file.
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

/// Empty if no process of this user listens at `address`.
Descriptor connect_to(std::string_view address);

/// Returns the index of a readable descriptor, or nothing at `until`.
std::optional<std::size_t> await_readable(std::span<const int> fds, const Patience& patience, Instant until = never);

/// Listens at a fresh address. Callers that belong to another user, stay silent or send junk hold up nobody.
class Lobby {
 public:
  struct Visitor {
    Descriptor socket;
    Message greeting;
  };

  Lobby();

  [[nodiscard]] const std::string& address() const noexcept { return address_; }

  /// The next caller that has spoken, or nothing as soon as one of `others` is readable.
  std::optional<Visitor> next(std::span<const int> others, const Patience& patience);

 private:
  void admit();

  std::string address_;
  Descriptor listener_;
  std::vector<Descriptor> silent_;
};

}  // namespace tutti::rendezvous
