#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "transport/channel.hpp"
#include "transport/tcp/buffers.hpp"

namespace tutti::transport::tcp {

class StreamChannel;

/// Moves the bytes of stream channels.
class Wire {
 public:
  /// Sends what it can of `channel.outgoing()` before it returns.
  virtual void write_now(StreamChannel& channel) noexcept = 0;
  /// The same, at the latest when the network is next flushed.
  virtual void write_soon(StreamChannel& channel) noexcept = 0;

 protected:
  ~Wire() = default;
};

/// Says where a long payload belongs, so that it can be received in place.
class RecvPlacement {
 public:
  /// Null to leave it to the channel. Every earlier frame has been received.
  virtual std::byte* landing_for(int peer, const std::byte* header, std::size_t bytes) noexcept = 0;

 protected:
  ~RecvPlacement() = default;
};

/// Frames over a stream of bytes. It touches no socket: a `Wire` asks it for memory and tells it what moved.
///
/// A frame is its payload's length and its own number, 4 bytes each, then its header, then the payload padded to 8.
/// The wire never keeps memory between calls, so nothing can touch a user's tensor after its operation has ended.
class StreamChannel final : public Channel {
 public:
  /// A longer payload is received where it belongs or into a buffer of its own, and may be sent from where it lies.
  static constexpr std::size_t max_short_bytes = 16 << 10;

  StreamChannel(int peer, Wire& wire, Buffers& buffers, Traffic& traffic);

  [[nodiscard]] int peer() const noexcept { return peer_; }

  Room reserve(std::size_t bytes) noexcept override;
  bool has_room() noexcept override { return reserve(buffers_.bytes_each()).payload != nullptr; }
  void commit(std::size_t bytes) noexcept override;
  void flush() noexcept override;
  bool receive(Frame& frame) noexcept override;
  void release(std::uint64_t index) noexcept override { released_ = index; }
  void repay(int loan) noexcept override;
  [[nodiscard]] bool is_crowded() const noexcept override;
  StreamChannel* stream() noexcept override { return this; }

  // For the layer above.

  /// As `commit`, but sends the payload from where it lies. Only what the wire cannot take at once is copied.
  void commit_from(std::span<const std::byte> payload) noexcept;
  void set_lander(RecvPlacement& lander) noexcept { lander_ = &lander; }
  /// The header of the frame that is being received in place, or null.
  [[nodiscard]] const std::byte* landing_header() const noexcept;
  /// Lets the rest of that frame fall elsewhere. Its payload is then garbage.
  void abandon_landing() noexcept;

  /// Positions in the stream to the peer: what has been committed, and what the wire has taken of that.
  [[nodiscard]] std::uint64_t committed() const noexcept { return committed_; }
  [[nodiscard]] std::uint64_t departed() const noexcept { return departed_; }
  /// Whether `receive` has given every frame before this position of the peer's, or all that will ever come.
  [[nodiscard]] bool has_delivered(std::uint64_t position) const noexcept {
    return !is_unparsed_ && (arrived_ >= position || is_ended_);
  }
  [[nodiscard]] bool is_connected() const noexcept { return is_connected_; }

  // For the wire. The memory is valid until the next call on the channel.

  void on_connected() noexcept { is_connected_ = true; }
  std::span<iovec> outgoing() noexcept;
  void on_sent(std::size_t bytes) noexcept;
  /// Empty while earlier bytes are waiting for `receive`.
  std::span<iovec> incoming() noexcept;
  void on_received(std::size_t bytes) noexcept;
  /// What has yet to come of a long payload that has begun to.
  [[nodiscard]] std::size_t missing_bytes() const noexcept {
    return long_.payload == nullptr ? 0 : long_.prefix.bytes - long_.filled;
  }
  /// No more bytes will come.
  void on_ended() noexcept { is_ended_ = true; }
  /// It has too if the peer sent something that is not a frame.
  [[nodiscard]] bool has_ended() const noexcept { return is_ended_; }

 private:
  struct Prefix {
    std::uint32_t bytes;
    std::uint32_t number;
    std::array<std::byte, header_bytes> header;
  };

  /// A frame whose payload is not in `inbox_`.
  struct Long {
    Prefix prefix;
    std::byte* payload = nullptr;  // Null if there is no such frame.
    std::size_t filled = 0;
    int loan = no_loan;
  };

  void seal(std::size_t bytes) noexcept;
  void begin_long(const Prefix& prefix) noexcept;
  void finish_long(Frame& frame) noexcept;
  bool parse(Frame& frame) noexcept;

  int peer_;
  Wire& wire_;
  Buffers& buffers_;
  Traffic& traffic_;
  RecvPlacement* lander_ = nullptr;
  bool is_connected_ = false;
  bool is_ended_ = false;

  Block outbox_;
  std::size_t unsent_start_ = 0;
  std::size_t unsent_end_ = 0;
  std::array<std::span<const std::byte>, 2> lent_;  // A long payload and its padding, which share one write.
  bool is_backed_up_ = false;                       // The wire took less than it was offered.
  std::uint32_t next_number_ = 0;
  std::uint64_t committed_ = 0;
  std::uint64_t departed_ = 0;
  std::array<iovec, 3> outgoing_{};

  Block inbox_;
  std::size_t parsed_ = 0;
  std::size_t filled_ = 0;
  std::size_t padding_ = 0;  // Still to be skipped, after a long payload.
  bool is_unparsed_ = false;
  Long long_{};
  std::uint64_t next_index_ = 0;
  std::uint64_t released_ = 0;
  std::uint64_t arrived_ = 0;
  std::array<iovec, 2> incoming_{};
};

}  // namespace tutti::transport::tcp
