#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "transport/channel.hpp"
#include "transport/tcp/buffers.hpp"

namespace tutti::transport::tcp {

class StreamChannel;

/// Moves the bytes of stream channels.
class StreamIo {
 public:
  /// Sends what it can of `channel.outgoing()` before it returns.
  virtual void write_now(StreamChannel& channel) noexcept = 0;
  /// Sends what it can of `channel.outgoing()`, at the latest when the network is next flushed.
  virtual void write_soon(StreamChannel& channel) noexcept = 0;

 protected:
  ~StreamIo() = default;
};

/// Frames over a stream of bytes. It touches no socket: a `StreamIo` asks it for memory and tells it what moved.
///
/// A position counts bytes of the stream.
/// A frame is its payload's length and its own number, 4 bytes each, then its header, then the payload padded to 8.
/// The `StreamIo` never keeps memory between calls, so nothing can touch a user's tensor after its operation has ended.
class StreamChannel final : public Channel {
 public:
  /// A longer payload is received where it belongs or into a buffer of its own, and may be sent from where it lies.
  static constexpr std::size_t max_short_bytes = 16 << 10;

  StreamChannel(int peer, StreamIo& io, Buffers& buffers, Traffic& traffic);

  [[nodiscard]] int peer() const noexcept { return peer_; }

  Reservation reserve(std::size_t bytes) noexcept override;
  bool has_room() noexcept override { return reserve(buffers_.bytes_each()).payload != nullptr; }
  void commit(std::size_t bytes) noexcept override;
  void flush() noexcept override;
  bool receive(Frame& frame) noexcept override;
  void release(std::uint64_t index) noexcept override { released_ = index; }
  void release_buffer(int buffer_id) noexcept override;
  [[nodiscard]] bool is_above_high_water() const noexcept override;
  [[nodiscard]] bool is_connected() const noexcept override { return is_connected_; }
  [[nodiscard]] bool has_delivered(std::uint64_t position) const noexcept override {
    return !is_unparsed_ && (arrived_ >= position || is_ended_);
  }
  /// Copies only the part of `payload` that the `StreamIo` cannot take at once.
  void commit_from(std::span<const std::byte> payload) noexcept override;
  void set_placement(RecvPlacement& placement) noexcept override { placement_ = &placement; }
  void abandon_in_place() noexcept override;
  [[nodiscard]] std::size_t missing_bytes() const noexcept override {
    return long_.payload == nullptr ? 0 : long_.prefix.bytes - long_.filled;
  }

  // For the `StreamIo`. The memory is valid until the next call on the channel.

  void on_connected() noexcept { is_connected_ = true; }
  /// The bytes that wait to be sent.
  std::span<iovec> outgoing() noexcept;
  void on_sent(std::size_t bytes) noexcept;
  /// Where to read bytes into. Empty while earlier bytes are waiting for `receive`.
  std::span<iovec> incoming() noexcept;
  void on_received(std::size_t bytes) noexcept;
  /// Notes that no more bytes will come.
  void on_ended() noexcept { is_ended_ = true; }
  /// Whether the stream has closed, or the peer has sent something that is not a frame.
  [[nodiscard]] bool has_ended() const noexcept { return is_ended_; }

 private:
  struct Prefix {
    std::uint32_t bytes;
    std::uint32_t number;
    std::array<std::byte, header_bytes> header;
  };

  /// A frame whose payload is not in `recv_buffer_`.
  struct Long {
    Prefix prefix;
    std::byte* payload = nullptr;  // Null if there is no such frame.
    std::size_t filled = 0;
    int buffer_id = no_buffer;
  };

  void write_prefix(std::size_t bytes) noexcept;
  void begin_long(const Prefix& prefix) noexcept;
  void finish_long(Frame& frame) noexcept;
  bool parse(Frame& frame) noexcept;

  int peer_;
  StreamIo& io_;
  Buffers& buffers_;
  Traffic& traffic_;
  RecvPlacement* placement_ = nullptr;
  bool is_connected_ = false;
  bool is_ended_ = false;

  Block send_buffer_;
  std::size_t unsent_start_ = 0;
  std::size_t unsent_end_ = 0;
  std::array<std::span<const std::byte>, 2> gathered_;  // A long payload and its padding, which share one write.
  bool is_backed_up_ = false;                           // The `StreamIo` took less than it was offered.
  std::uint32_t next_number_ = 0;
  std::array<iovec, 3> outgoing_{};

  Block recv_buffer_;
  std::size_t parsed_ = 0;
  std::size_t filled_ = 0;
  std::size_t padding_ = 0;  // Bytes that are still to be skipped after a long payload.
  bool is_unparsed_ = false;
  Long long_{};
  std::uint64_t next_index_ = 0;
  std::uint64_t released_ = 0;
  std::uint64_t arrived_ = 0;
  std::array<iovec, 2> incoming_{};
};

}  // namespace tutti::transport::tcp
