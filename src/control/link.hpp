#pragma once

#include <sys/uio.h>

#include <array>
#include <optional>
#include <span>
#include <string>

#include "base/clock.hpp"

namespace tutti::control {

/// The longest control message. A longer one breaks the link that it came by.
inline constexpr std::size_t max_message_bytes = 1 << 20;

/// The two streams of frames between a rank and one peer, which outlast any connection. It touches no socket.
///
/// A frame is kept until a heartbeat acknowledges it. A new connection starts with the position of the oldest that is
/// kept, and repeats the stream from there.
class Link {
 public:
  enum class Kind : std::uint8_t {
    message,       ///< Text for `Handlers::on_message`.
    heartbeat,     ///< How much the sender has received, and how often it wants to hear from its peer.
    ask_for_data,  ///< Asks the higher of two peers for a data connection that is newer than the given one.
    disconnect,    ///< The sender takes its peer for unreachable.
  };

  struct Frame {
    Kind kind;
    std::string_view text;  ///< Valid until the next `on_received`.
  };

  Link() { kept_.reserve(2 * spare_bytes); }

  /// If this throws, nothing was added.
  void add(Kind kind, std::string_view text);
  void add_heartbeat(Duration wanted_interval);
  /// Whether so much has come since the last heartbeat that the peer should be allowed to forget it.
  [[nodiscard]] bool owes_acknowledgement() const noexcept { return received_ - acknowledged_ > (64 << 10); }
  /// Takes a heartbeat's acknowledgement, and returns the interval that it asks for.
  Duration on_heartbeat(std::string_view text);

  void on_connected() noexcept;
  [[nodiscard]] std::size_t unsent_bytes() const noexcept { return kept_.size() - sent_; }
  /// The bytes that wait to be sent. The memory is valid until the next call.
  std::span<iovec> outgoing() noexcept;
  void on_sent(std::size_t bytes) noexcept;

  /// These two throw `mismatch` for bytes that make no sense.
  void on_received(std::string_view bytes);
  std::optional<Frame> next_frame();

 private:
  /// The room that is kept for a last message, which must leave when memory has run out.
  static constexpr std::size_t spare_bytes = 64;

  std::string kept_;
  std::uint64_t forgotten_ = 0;   // The position at which `kept_` starts.
  std::size_t sent_ = 0;          // How much of `kept_` has left by this connection.
  std::size_t start_unsent_ = 0;  // How much of the connection's first position has yet to leave.
  std::array<iovec, 2> outgoing_{};

  std::string unread_;
  std::size_t parsed_ = 0;
  std::uint64_t received_ = 0;
  std::uint64_t acknowledged_ = 0;
  std::uint64_t position_ = 0;     // Where this connection has come to in the peer's stream.
  std::size_t start_missing_ = 0;  // How much of its first `position_` has yet to come.
};

}  // namespace tutti::control
