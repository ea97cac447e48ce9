#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "base/assert.hpp"

namespace tutti::transport {

namespace shm {
class AdaptiveCopier;
}

/// The size of a frame's header, whose meaning belongs to the layer above. A header is aligned to 8 bytes.
inline constexpr std::size_t header_bytes = 48;

/// Where to write a frame. Both pointers are null if the channel is full.
struct Reservation {
  std::byte* header = nullptr;
  std::byte* payload = nullptr;
};

/// As a `Frame::buffer_id`: the payload has no buffer of its own.
inline constexpr int no_buffer = -1;
/// As a `Frame::buffer_id`: there was no memory to receive the payload in, so it is garbage.
inline constexpr int lost_payload = -2;
/// As a `Frame::buffer_id`: the payload was on its way when a connection was reset, so it is garbage.
inline constexpr int interrupted_payload = -3;

constexpr bool is_garbage(int buffer_id) noexcept { return buffer_id < no_buffer; }

/// A frame that a channel has received.
struct Frame {
  const std::byte* header;  ///< Valid only until the next `Channel::receive`, unless the channel `delivers_on_flush`.
  std::uint32_t bytes;
  const std::byte* payload;  ///< Aligned to 8 bytes, and valid until the frame is released.
  /// Unless this id is `no_buffer`, the payload outlasts `Channel::release`, until `Channel::release_buffer`.
  int buffer_id;
  std::uint64_t index;  ///< Frames are numbered from 0.
};

/// What a world's channels have done.
struct Traffic {
  std::uint64_t frames = 0;       ///< Frames sent.
  std::uint64_t bytes = 0;        ///< Payload bytes sent.
  std::uint64_t tcp_bytes = 0;    ///< Payload bytes sent to other hosts.
  std::uint64_t writes = 0;       ///< Times that waiting frames were made visible to a peer.
  std::uint64_t wakeups = 0;      ///< Times that a sleeping peer was woken.
  std::uint64_t connections = 0;  ///< Data connections to other hosts.
};

/// What a kind of channel promises. A channel's capabilities never change, so its user may cache them.
struct Capabilities {
  static constexpr std::size_t unlimited = std::numeric_limits<std::size_t>::max();

  /// The peer is on another host: bytes move only in `Network::poll` and `Network::flush`, and need a wider window.
  bool is_remote;
  /// Once `Channel::flush` returns, the peer can receive every committed frame, whatever becomes of this process.
  /// A channel that cannot promise this must keep its positions, and override `Channel::has_delivered`.
  bool delivers_on_flush;
  /// A longer payload may be sent by `Channel::commit_from`, and is offered to the `RecvPlacement` on arrival.
  std::size_t max_short_bytes;
  /// `Network::take_ready` tells when frames have come, so the channel need not be polled.
  bool is_signalled = false;
};

/// The capabilities of a ring in memory that both ranks have mapped.
constexpr Capabilities shared_memory_capabilities(bool is_signalled) noexcept {
  return {.is_remote = false,
          .delivers_on_flush = true,
          .max_short_bytes = Capabilities::unlimited,
          .is_signalled = is_signalled};
}

/// Says where a long payload belongs, so that a channel can receive it in place.
class RecvPlacement {
 public:
  /// Where to put the payload of the next frame from `peer`, or null to leave that to the channel.
  /// Every earlier frame has been received.
  virtual std::byte* destination_of(int peer, const std::byte* header, std::size_t bytes) noexcept = 0;

 protected:
  ~RecvPlacement() = default;
};

/// Frames to and from one peer, in order. Nothing blocks, and payloads are written and read in place.
class Channel {
 public:
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  [[nodiscard]] const Capabilities& capabilities() const noexcept { return capabilities_; }
  /// Whether the channel has reached its peer yet. Frames that are committed before then wait.
  [[nodiscard]] virtual bool is_connected() const noexcept { return true; }

  /// Finds room for a frame with this much payload. The reservation takes nothing until `commit`, and holds only until
  /// the next `release_buffer`.
  virtual Reservation reserve(std::size_t bytes) noexcept = 0;
  /// Whether there is room for a frame of any size.
  virtual bool has_room() noexcept = 0;
  /// Lets the peer `preview` the frame that was last reserved: its header, and the first `written` of its `bytes`.
  virtual void show_part(std::size_t /*bytes*/, std::size_t /*written*/) noexcept {}
  /// Sends the frame that was last reserved. The peer may not see it before `flush`.
  virtual void commit(std::size_t bytes) noexcept = 0;
  /// Shows all committed frames to a peer that is polling. `flush` must still follow.
  virtual void publish() noexcept { flush(); }
  /// Shows the peer all that was committed and released, and wakes it if it sleeps.
  virtual void flush() noexcept = 0;
  /// The best way to fill the last reservation, if that is long and lies in cache lines that the reader still holds, as
  /// when data goes only one way. Otherwise null.
  virtual shm::AdaptiveCopier* adaptive_copier(std::size_t /*bytes*/) noexcept { return nullptr; }
  /// Moves the payload of the last reservation, of `bytes`, to a buffer that came with as many, and returns it. The
  /// buffer keeps its data, and needs no `release_buffer`. Null, with nothing changed, if buffers cannot be sent back.
  virtual std::byte* reserve_over(int /*buffer_id*/, std::size_t /*bytes*/) noexcept { return nullptr; }

  /// Says that `receive` will soon be called, so that the next frame can be on its way from another core meanwhile.
  virtual void prefetch() noexcept {}
  /// Sets `frame` to the next frame, or returns false if none has come.
  virtual bool receive(Frame& frame) noexcept = 0;
  /// If the peer is writing the next frame, sets `frame` to it, and returns how much of its payload can be read. Else
  /// 0.
  virtual std::size_t preview(Frame& /*frame*/) noexcept { return 0; }
  /// Gives back the memory of every frame before `index`.
  virtual void release(std::uint64_t index) noexcept = 0;
  /// Gives back a payload's own buffer.
  virtual void release_buffer(int buffer_id) noexcept = 0;
  /// Whether so much is unreleased that the peer may be unable to send.
  [[nodiscard]] virtual bool is_above_high_water() const noexcept = 0;

  // Positions, for a channel without `delivers_on_flush`. They only grow, and mean the same to both ends.

  /// The position at which the last committed frame ends.
  [[nodiscard]] std::uint64_t committed() const noexcept { return committed_; }
  /// The position before which frames need nothing more of this process to reach the peer.
  [[nodiscard]] std::uint64_t departed() const noexcept { return departed_; }
  /// Whether `receive` has given every frame before a position of the peer's, or all that will ever come.
  [[nodiscard]] virtual bool has_delivered(std::uint64_t /*position*/) const noexcept { return false; }

  // Long payloads, for a channel with a limited `max_short_bytes`.

  /// As `commit`, but sends a long payload from where it lies. The channel is done with `payload` when this returns.
  virtual void commit_from(std::span<const std::byte> /*payload*/) noexcept {
    fail_assertion("the channel has a limited max_short_bytes, and overrides commit_from");
  }
  /// Sets who is asked where long payloads belong. `placement` must outlive the channel's use.
  virtual void set_placement(RecvPlacement& /*placement*/) noexcept {}
  /// The header of the frame whose payload is being received in place, or null.
  [[nodiscard]] const std::byte* in_place_header() const noexcept { return in_place_header_; }
  /// Stops writing to the destination of the frame that is being received in place, which arrives as `lost_payload`.
  virtual void abandon_in_place() noexcept {}
  /// How much has yet to come of a long payload that has begun to arrive.
  [[nodiscard]] virtual std::size_t missing_bytes() const noexcept { return 0; }

 protected:
  explicit Channel(const Capabilities& capabilities) noexcept : capabilities_(capabilities) {}

  // The layer above reads these for every frame or call, so they are data and not virtual functions.
  void add_committed(std::size_t bytes) noexcept { committed_ += bytes; }
  void add_departed(std::size_t bytes) noexcept { departed_ += bytes; }
  void set_in_place_header(const std::byte* header) noexcept { in_place_header_ = header; }

 private:
  Capabilities capabilities_;
  std::uint64_t committed_ = 0;
  std::uint64_t departed_ = 0;
  const std::byte* in_place_header_ = nullptr;
};

}  // namespace tutti::transport
