#pragma once

#include "call/call.hpp"
#include "transport/network.hpp"

/// The native backend: it matches calls, compares them, and runs their schedules. It reads no clock and starts no
/// thread. docs/architecture.md explains the protocol.
namespace tutti::native {

enum class FrameType : std::uint8_t {
  open,            ///< "I have made this call." Sent in call order, which is what matches calls.
  open_with_data,  ///< The same, with the first chunk of stream 0, paid for with credit.
  accept,          ///< A receive has matched a send that has more to come.
  decline,         ///< A receive has matched such a send, and cannot take it.
  data,            ///< The next chunk of a stream.
  ack,             ///< A chunk has been consumed, so its stream may send one more.
};

/// Calls in different spaces never match.
enum class Space : std::uint8_t { collective, message, own_collective, own_message };

struct Header {
  [[nodiscard]] FrameType type() const noexcept { return static_cast<FrameType>(type_and_space & 0xFU); }
  [[nodiscard]] Space space() const noexcept { return static_cast<Space>(type_and_space >> 4U); }

  /// Fills in all but the credit and the signature.
  void address(FrameType type, Space space, std::uint32_t about, std::uint64_t group, std::uint64_t call_key) noexcept {
    type_and_space = static_cast<std::uint8_t>(static_cast<unsigned>(type) | static_cast<unsigned>(space) << 4U);
    note_bytes = 0;
    transfer = about;
    context = group;
    key = call_key;
  }

  std::uint8_t type_and_space;  ///< Not bit-fields: writing one would first read the shared line.
  /// The payload starts with a note: a send's shape, an all_to_all's balance or an all_reduce's location.
  std::uint8_t note_bytes;
  std::uint16_t credit;    ///< All the credit that the sender has given back so far, modulo 2^16.
  std::uint32_t transfer;  ///< The sender's in an open frame, and the receiver's in any other.
  std::uint64_t context;   ///< The group.
  /// The key or tag in an open frame, the sender's transfer in an accept, and the stream in a data frame or an ack.
  std::uint64_t key;
  Signature signature;  ///< In an open frame. A send's `root` is its number of dimensions.
};
static_assert(sizeof(Header) == transport::header_bytes);

inline const Header& header_of(const transport::Frame& frame) noexcept {
  return *reinterpret_cast<const Header*>(frame.header);
}

struct Note {
  std::size_t bytes = 0;  ///< A multiple of 8.
  std::array<std::byte, transport::max_note_bytes> data;
};

/// No schedule for a group of this size has more streams on one link.
constexpr std::uint64_t max_streams(int ranks) noexcept { return 64 * static_cast<std::uint64_t>(ranks); }

/// As the digest of a refused call: its rank ran short of memory or reached a limit, and had no bad argument.
inline constexpr std::uint64_t rejected_as_exhausted = 1;

/// Credit is counted in these units.
inline constexpr std::size_t credit_bytes = 64;

/// The price of sending data unasked, which covers the receiver's bookkeeping too.
constexpr std::uint16_t credit_for(std::size_t bytes) noexcept {
  return static_cast<std::uint16_t>(bytes / credit_bytes + 4);
}

}  // namespace tutti::native
