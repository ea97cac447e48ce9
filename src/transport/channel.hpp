#pragma once

#include <cstddef>
#include <cstdint>

namespace tutti::transport {

namespace shm {
class AdaptiveCopier;
}
namespace tcp {
class StreamChannel;
}

/// The size of the fixed part of a frame, whose meaning belongs to the layer above. It is aligned to 8 bytes.
inline constexpr std::size_t header_bytes = 48;

/// Where to write a frame. Both are null if there is no room.
struct Room {
  std::byte* header = nullptr;
  std::byte* payload = nullptr;
};

inline constexpr int no_loan = -1;
/// As a loan: there was no memory to receive the payload in, so it is garbage.
inline constexpr int lost_payload = -2;

struct Frame {
  const std::byte* header;  ///< Valid until it is released, or on a stream until the next call on the channel.
  std::uint32_t bytes;
  const std::byte* payload;  ///< In the channel's memory, aligned to 8 bytes, until it is released.
  /// Unless this is `no_loan`, the payload outlasts `release`, until it is given to `Channel::repay`.
  int loan;
  std::uint64_t index;  ///< Frames are numbered from 0.
};

/// What a world's channels have done.
struct Traffic {
  std::uint64_t frames = 0;       ///< Sent.
  std::uint64_t bytes = 0;        ///< Of payload, sent.
  std::uint64_t tcp_bytes = 0;    ///< Those of them that went to other hosts.
  std::uint64_t writes = 0;       ///< Times that waiting frames were made visible to a peer.
  std::uint64_t wakeups = 0;      ///< Times that a sleeping peer was woken.
  std::uint64_t connections = 0;  ///< For data, to other hosts.
};

/// Frames to and from one peer, in order. Nothing blocks, and payloads are written and read in place.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// Room for a frame with this much payload. Takes nothing until `commit`,
  /// and holds only until the next `repay`.
  virtual Room reserve(std::size_t bytes) noexcept = 0;
  /// Whether there is room for a frame of any size.
  virtual bool has_room() noexcept = 0;
  /// Sends what was last reserved. The peer may not see it before `flush`.
  virtual void commit(std::size_t bytes) noexcept = 0;
  /// Shows a peer that is watching all that was committed. `flush` must still follow.
  virtual void publish() noexcept { flush(); }
  /// Shows the peer all that was committed and released, and wakes it if it needs that.
  virtual void flush() noexcept = 0;

  virtual bool receive(Frame& frame) noexcept = 0;
  /// Gives back the memory of every frame before `index`.
  virtual void release(std::uint64_t index) noexcept = 0;
  virtual void repay(int loan) noexcept = 0;
  /// Whether so much is unreleased that the peer may be unable to send.
  [[nodiscard]] virtual bool is_crowded() const noexcept = 0;

  /// Not null if the room just reserved for a long payload is in lines that the reader still holds, as when data flows
  /// only one way. It is then best filled by this.
  virtual shm::AdaptiveCopier* one_way_writer(std::size_t /*bytes*/) noexcept { return nullptr; }

  /// Itself, if it leads to another host.
  virtual tcp::StreamChannel* stream() noexcept { return nullptr; }
};

}  // namespace tutti::transport
