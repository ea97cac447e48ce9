#pragma once

#include <sys/uio.h>

#include <array>
#include <span>

#include "transport/channel.hpp"
#include "transport/tcp/buffers.hpp"
#include "transport/tcp/journal.hpp"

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
/// A position counts bytes of the stream, which may pass over several connections, one after another.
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

  /// A connection has been made, perhaps in place of one that broke. If this throws, nothing has changed.
  void on_connected();
  /// Whether bytes that left by an earlier connection have yet to be sent again.
  [[nodiscard]] bool is_replaying() const noexcept { return replay_.size() > sizeof(Resumption); }
  /// The bytes that wait to be sent.
  std::span<iovec> outgoing() noexcept;
  void on_sent(std::size_t bytes) noexcept;
  /// Where to read bytes into. Empty while earlier bytes are waiting for `receive`.
  std::span<iovec> incoming() noexcept;
  void on_received(std::size_t bytes) noexcept;
  /// Whether bytes have come that `receive` has yet to look at.
  [[nodiscard]] bool has_unparsed() const noexcept { return is_unparsed_; }
  /// Notes that no more bytes will come.
  void on_ended() noexcept { is_ended_ = true; }
  /// Whether no more bytes will come, as when the peer has sent something that is not a frame, or cannot resume.
  [[nodiscard]] bool has_ended() const noexcept { return is_ended_; }

 private:
  /// A frame whose payload is not in `recv_buffer_`.
  struct Long {
    Prefix prefix;
    std::byte* payload = nullptr;  // Null if there is no such frame.
    std::size_t filled = 0;
    int buffer_id = no_buffer;
  };

  Prefix& write_prefix(std::size_t bytes) noexcept;
  void on_resumption() noexcept;
  void finish(const Prefix& prefix, Frame& frame) noexcept;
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
  std::uint8_t next_number_ = 0;
  std::array<iovec, 4> outgoing_{};
  Journal journal_;
  std::uint64_t acknowledged_ = 0;
  std::vector<std::byte> replay_;  // What goes first on a new connection.
  std::size_t replayed_ = 0;

  Block recv_buffer_;
  std::size_t parsed_ = 0;
  std::size_t filled_ = 0;
  std::size_t padding_ = 0;  // Bytes that are still to be skipped after a long payload.
  bool is_unparsed_ = false;
  Long long_{};
  std::uint64_t next_index_ = 0;
  std::uint64_t released_ = 0;
  std::uint64_t arrived_ = 0;
  std::uint64_t frame_start_ = 0;  // The position of the next frame.
  Resumption resumption_{};
  std::size_t resumption_missing_ = 0;  // Bytes of `resumption_` that are still to come.
  std::uint64_t repeated_ = 0;          // Bytes that are still to come of those that had arrived before.
  Resumption interrupted_{};            // The positions between which long payloads were lost.
  std::array<iovec, 2> incoming_{};
};

}  // namespace tutti::transport::tcp
