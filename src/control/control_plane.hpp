#pragma once

#include <tutti/error.hpp>

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace tutti::control {

/// Why a peer will not be heard from again.
enum class PeerFailure : std::uint8_t {
  unreachable,  ///< A connection has broken, but the peer may live on. `dead` can follow.
  dead,         ///< The peer's process, or its world, is proven to have ended.
};

/// What a control plane reports. The handlers run on its own thread.
struct Handlers {
  std::function<void(int peer, std::string message)> on_message;
  std::function<void(int peer, PeerFailure failure)> on_peer_down;
  /// A data connection cannot be made now, as for want of a descriptor. It is tried again, and this repeats meanwhile.
  std::function<void(const Error& cause)> on_cannot_connect;
  /// A message or a connection may have been lost, so no handler is called again. This handler must not allocate.
  std::function<void()> on_out_of_memory;
};

/// Carries short messages between the ranks of a world, beside the data channels, even while either rank computes.
/// Peers are ranks of the world. One thread sends at a time.
///
/// The vote in `shrink` and the `close` messages rely on three promises of order:
/// 1. One peer's messages arrive in the order in which it sent them, and `on_peer_down` comes after them.
/// 2. A broadcast is on its way to each peer before it is sent to the next.
/// 3. When a message arrives from this host, so have the frames that its sender flushed before it.
class ControlPlane {
 public:
  ControlPlane() = default;
  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;
  virtual ~ControlPlane() = default;

  /// Starts to deliver messages. Call it once, before any is sent.
  virtual void listen(Handlers handlers) = 0;
  /// A message of a few bytes needs no memory, unless earlier ones are still waiting to leave.
  virtual void send(int peer, const std::string& message) = 0;
  /// How much has been sent to `peer` and has yet to leave, as when that is frozen.
  [[nodiscard]] virtual std::size_t unsent_bytes(int /*peer*/) { return 0; }
  /// Sends `message` to each of `peers`, none of which is this rank.
  virtual void broadcast(std::span<const int> peers, const std::string& message) {
    for (const int peer : peers) send(peer, message);
  }
};

}  // namespace tutti::control
