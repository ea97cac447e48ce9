#pragma once

#include <tutti/store_backend.hpp>

#include <optional>
#include <string>
#include <vector>

#include "net/stream.hpp"

/// Whole messages over a stream during start-up, with descriptors if that is a Unix socket.
/// The functions block, and throw `timeout` or `aborted` when their `Deadline` runs out.
namespace tutti::bootstrap {

/// The most descriptors that Linux passes in one message.
inline constexpr std::size_t max_fds = 253;

struct Message {
  std::string text;
  std::vector<Descriptor> fds;
};

/// Takes in one message as it comes, without blocking.
class MessageReader {
 public:
  enum class Status : std::uint8_t { pending, done, ended };

  /// Makes a reader to which a message of over `max_bytes` is the end of the stream.
  explicit MessageReader(std::size_t max_bytes) noexcept : max_bytes_(max_bytes) {}

  /// Reads what has come of the message, and nothing beyond it.
  Status advance(net::Stream& stream);
  Message take() noexcept { return std::move(message_); }

 private:
  int receive(net::Stream& stream, iovec room);
  Status fill(net::Stream& stream, std::span<char> buffer, std::size_t& filled);

  std::size_t max_bytes_;
  std::uint64_t length_ = 0;
  std::size_t length_filled_ = 0;
  std::size_t text_filled_ = 0;
  Message message_;
};

/// Sends `text` and `fds` as one message. Returns false if the other end has gone.
bool send_message(net::Stream& stream, std::string_view text, std::span<const int> fds, const Deadline& limit);

/// Waits for one message. Empty if the other end has gone.
std::optional<Message> receive_message(net::Stream& stream, const Deadline& limit);

/// Returns the index of a readable descriptor, or nothing at `until`.
std::optional<std::size_t> await_readable(std::span<const int> fds, const Deadline& limit, Instant until = never);

/// Waits for an event on any of `watched`, and returns false if `until` comes first.
bool await_any(std::vector<pollfd>& watched, const Deadline& limit, Instant until = never);

}  // namespace tutti::bootstrap
