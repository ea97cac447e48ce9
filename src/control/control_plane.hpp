#pragma once

#include <tutti/error.hpp>

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "base/clock.hpp"

namespace tutti::control {

/// Why a peer is no longer counted on. A later kind can follow an earlier one.
enum class PeerFailure : std::uint8_t {
  unreachable,  ///< A connection has broken beyond repair, but the peer may live on.
  silent,       ///< The peer has been unheard for `silence_timeout`, but may live on.
  ended,        ///< The peer no longer exists. Its last messages may have been lost, so it may have closed in order.
  dead,         ///< The peer's process, or its world, is proven to have ended.
};

/// What a control plane reports. The handlers run on its own thread.
struct Handlers {
  std::function<void(int peer, std::string message)> on_message;
  std::function<void(int peer, PeerFailure failure)> on_peer_down;
  /// Something for the log, such as a peer that has fallen silent.
  std::function<void(std::string text)> on_warning;
  /// The network has been given a connection in place of one that broke.
  std::function<void()> on_reconnected;
  /// A data connection cannot be made now, as for want of a descriptor. It is tried again, and this repeats meanwhile.
  std::function<void(const Error& cause)> on_cannot_connect;
  /// A message or a connection may have been lost, so no handler is called again. This handler must not allocate.
  std::function<void()> on_out_of_memory;
};

/// Carries short messages between the ranks of a world, beside the data channels, even while either rank computes.
/// Peers are ranks of the world. Any thread may send.
///
/// The vote in `shrink` and the `close` messages rely on three promises of order:
/// 1. One peer's messages arrive in the order in which it sent them.
/// 2. If a peer's message has reached any rank, its earlier ones reach every recipient before it is reported `dead`.
/// 3. When a message arrives from this host, so have the frames that its sender flushed before it.
class ControlPlane {
 public:
  ControlPlane() = default;
  ControlPlane(const ControlPlane&) = delete;
  ControlPlane& operator=(const ControlPlane&) = delete;
  virtual ~ControlPlane() = default;

  /// Starts to deliver messages. Call it once, before any is sent.
  virtual void listen(Handlers handlers) = 0;
  /// Whether messages pass through other ranks. One then costs as much as a broadcast, and arrives after every message
  /// that its sender had been given.
  [[nodiscard]] virtual bool is_relayed() const noexcept { return false; }

  virtual void send(int peer, const std::string& message) = 0;
  /// Sends `message` to each of `peers`, none of which is this rank.
  virtual void broadcast(std::span<const int> peers, const std::string& message) {
    for (const int peer : peers) send(peer, message);
  }
  /// Sends `message` to every other rank. Unless it is relayed, one of a few bytes needs no memory.
  virtual void broadcast_to_all(const std::string& message) = 0;

  /// How much has been sent to `peer` and has yet to leave, as when that is frozen.
  [[nodiscard]] virtual std::size_t unsent_bytes(int /*peer*/) { return 0; }
  /// For how long `peer` has been unheard. Zero unless it has a link to this rank, and has missed several heartbeats.
  [[nodiscard]] virtual Duration silence_of(int /*peer*/) { return {}; }
};

/// A control plane whose messages go straight to their peers, on which another can be built. It has a link to each of
/// `bootstrap::neighbours_of`, makes one to any other peer that it sends to, and reports only on those peers.
class Links : public ControlPlane {
 public:
  /// These run on the links' thread too.
  struct Events {
    std::function<void()> on_alarm;
    std::function<void()> on_silence;  ///< `silence_of` some peer is no longer zero, or is again.
    std::function<bool()> may_stop;    ///< Asked during `stop`, which waits while this is false.
  };

  /// Call it before `listen`, if at all.
  virtual void subscribe(Events events) = 0;
  [[nodiscard]] virtual Instant now() const noexcept = 0;
  /// Has `on_alarm` called at `when`, once the messages that have come are delivered. Only the earliest alarm stands.
  virtual void set_alarm(Instant when) = 0;
  /// Gives unsent messages a second to leave, and `may_stop` as long to hold. No handler runs afterwards.
  virtual void stop() noexcept = 0;
};

}  // namespace tutti::control
