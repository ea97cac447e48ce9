#pragma once

#include <memory>
#include <span>
#include <string>
#include <tutti/error.hpp>
#include <tutti/route.hpp>
#include <vector>

#include "transport/channel.hpp"
#include "transport/core_cache.hpp"
#include "transport/shm/arena.hpp"

namespace tutti::transport {

/// The limits that size schedules and flow control. They are the same on every rank, and fixed at start-up.
struct TransportParams {
  std::size_t chunk_bytes;  ///< The most data that a frame carries; `max_extension_bytes` may come on top.
  int window_chunks;        ///< How far a sender may run ahead of its reader, within a host.
  std::size_t eager_bytes;  ///< How much a rank may send to one peer before that peer has asked for it.
  /// How far a sender may run ahead of a reader on another host: enough for 100 Gb/s with a round trip of 160 µs.
  std::size_t tcp_window_bytes = 2 << 20;
  std::size_t cache_bytes = usual_core_cache_bytes;  ///< The least `CpuInfo::cache_bytes` in the world.
  bool has_shared_cores = false;                     ///< Somewhere in the world, ranks outnumber their cores.
};

/// The most that the layer above adds to a frame's payload, beyond a chunk of data.
inline constexpr std::size_t max_extension_bytes = 64;

/// One rank's connections to every rank of its world, itself included. One thread uses it at a time.
class Network {
 public:
  Network() = default;
  Network(const Network&) = delete;
  Network& operator=(const Network&) = delete;
  virtual ~Network() = default;

  /// A number that is the same on every rank, and different in any other world.
  [[nodiscard]] virtual std::uint64_t world_id() const noexcept = 0;
  [[nodiscard]] virtual int rank() const noexcept = 0;
  /// How many peers the world has ever had, this rank included. It never shrinks.
  [[nodiscard]] virtual int size() const noexcept = 0;
  [[nodiscard]] virtual TransportParams params() const noexcept = 0;
  /// For each rank, the lowest one that it shares memory with. The span is valid until a peer is added.
  [[nodiscard]] virtual std::span<const int> hosts() const noexcept = 0;
  /// How many ranks share memory with this one, itself included.
  [[nodiscard]] virtual int ranks_on_host() const noexcept = 0;
  /// The channel to `peer`. One to another host is connected when it is first asked for, by either end.
  virtual Channel& channel(int peer) = 0;

  // Channels to other hosts move bytes only in `poll` and `flush`, so that one system call can serve them all.

  /// Takes in what has come, and sends what has been waiting for room. Returns whether any bytes moved.
  virtual bool poll() = 0;
  /// Adds the peers whose channels are signalled, and have connected or may have had frames since the last call.
  virtual void take_ready(std::vector<int>& peers) = 0;
  /// Sends what channels have flushed.
  virtual void flush() noexcept = 0;
  /// Whether the system still holds bytes for `peer` that it has not tried to send, and would drop on a reset.
  [[nodiscard]] virtual bool is_delivering(int peer) const noexcept = 0;
  /// Whether a connection that was made again has yet to catch up. Its peer may be waiting for `poll` to see to that.
  [[nodiscard]] virtual bool is_healing() const noexcept = 0;
  /// Stops waiting for a broken connection to `peer` to be made again. What has come is still received.
  virtual void give_up_on(int peer) noexcept = 0;
  /// Whether a long frame has come in part. If nothing moves then, the link is slower than this rank.
  [[nodiscard]] virtual bool is_mid_frame() const noexcept { return false; }
  /// A descriptor that is readable when `poll` has work or the doorbell rings. Negative if the doorbell alone will do.
  [[nodiscard]] virtual int descriptor() const noexcept = 0;

  /// Asks peers to ring this rank's doorbell at their next flush. Look at the channels once more before sleeping.
  virtual void request_wakeup() noexcept = 0;
  /// Whether the ranks that may run on this rank's cores outnumber them.
  [[nodiscard]] virtual bool is_oversubscribed() const noexcept = 0;

  /// This rank's memory that peers can map.
  virtual shm::Arena& arena() noexcept = 0;
  /// Maps a segment of `peer`'s arena. Returns null if it cannot be mapped.
  virtual std::shared_ptr<shm::PeerSegment> map(int peer, const shm::Segment& segment) noexcept = 0;

  [[nodiscard]] virtual const Traffic& traffic() const noexcept = 0;
  /// How this rank reaches `peer`, or is reached if that is itself.
  [[nodiscard]] virtual Route route(int peer) const = 0;
};

}  // namespace tutti::transport
