#pragma once

#include <functional>
#include <memory>
#include <string>

#include "transport/channel.hpp"
#include "transport/shm/arena.hpp"

namespace tutti::transport {

/// Sizes that are the same on every rank of a world.
struct Geometry {
  std::size_t chunk_bytes;  ///< The most data that a frame carries; `max_note_bytes` may come on top.
  int window_chunks;        ///< How far a stream may run ahead of its reader.
  std::size_t eager_bytes;  ///< How much a rank may send to one peer before that peer has asked for it.
};

inline constexpr std::size_t max_note_bytes = 64;

/// Called on the control thread, in the order in which things happened for each peer.
struct ControlHandlers {
  std::function<void(int peer, std::string notice)> on_notice;
  std::function<void(int peer)> on_gone;
};

/// One rank's connections to every rank of its world, itself included. One thread uses it at a time.
class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  [[nodiscard]] virtual int size() const noexcept = 0;
  [[nodiscard]] virtual Geometry geometry() const noexcept = 0;
  virtual Channel& channel(int peer) noexcept = 0;

  /// Asks peers to ring this rank's doorbell at their next flush. Look at the channels once more before sleeping.
  virtual void request_wakeup() noexcept = 0;
  /// Whether the ranks that may run on this rank's cores outnumber them.
  [[nodiscard]] virtual bool is_oversubscribed() const noexcept = 0;

  /// Starts to deliver notices. They travel beside the channels, even while either rank computes.
  virtual void listen(ControlHandlers handlers) = 0;
  /// When a notice arrives, so have all frames that were flushed before it.
  virtual void notify(int peer, const std::string& notice) = 0;

  /// This rank's memory that peers can map.
  virtual shm::Arena& arena() noexcept = 0;
  /// A peer's, or null if it cannot be mapped.
  virtual std::shared_ptr<shm::PeerSegment> map(int peer, const shm::Segment& segment) noexcept = 0;

  [[nodiscard]] virtual const Traffic& traffic() const noexcept = 0;
};

}  // namespace tutti::transport
