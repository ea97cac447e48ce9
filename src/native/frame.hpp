#pragma once

#include "call/call.hpp"
#include "transport/network.hpp"

/// The native backend: it matches calls, compares them, and runs their schedules. It starts no thread and has no
/// deadlines. Only `shm::AdaptiveCopier` reads a clock for it, to choose between two ways of copying that give the same
/// bytes. docs/native.md explains the protocol.
namespace tutti::native {

/// A call's first frame to each peer is its announcement: an `rts` or an `eager`. Announcements are sent in call order,
/// which is what matches calls.
enum class FrameType : std::uint8_t {
  rts,    ///< Request to send: announces a call, without data.
  eager,  ///< Announces a call, with the first chunk of flow 0. It costs credit.
  cts,    ///< Clear to send: a receive has matched a send that has more to come.
  nack,   ///< A receive has matched a send that has more to come, and cannot take it.
  data,   ///< The next chunk of a flow, or else as its extension a loan of that chunk.
  ack,    ///< A chunk has been consumed, so its flow may send one more.
  end,    ///< The sender has ended a scope. The key and the payload are those of a `ScopeEnd`.
};

/// The kinds of call that are matched apart. Calls in different spaces never match.
enum class MatchSpace : std::uint8_t { collective, message, internal_collective, internal_message };
inline constexpr std::size_t match_spaces = 4;

struct Header {
  [[nodiscard]] FrameType type() const noexcept { return static_cast<FrameType>(type_and_space & 0xFU); }
  [[nodiscard]] MatchSpace space() const noexcept { return static_cast<MatchSpace>(type_and_space >> 4U); }

  /// Fills in every field but the credit and the signature.
  void address(FrameType type, MatchSpace space, std::uint32_t about, std::uint64_t group,
               std::uint64_t call_key) noexcept {
    type_and_space = static_cast<std::uint8_t>(static_cast<unsigned>(type) | static_cast<unsigned>(space) << 4U);
    extension_bytes = 0;
    transfer = about;
    context = group;
    key = call_key;
  }

  std::uint8_t type_and_space;  ///< Not bit-fields: writing one would first read the shared line.
  /// The length of the `HeaderExtension` that the payload starts with.
  std::uint8_t extension_bytes;
  std::uint16_t credit;    ///< All the credit that the sender has given back so far, modulo 2^16.
  std::uint32_t transfer;  ///< The sender's transfer in an announcement, and the receiver's in any other frame.
  std::uint64_t context;   ///< The group's id.
  /// The key or tag in an announcement, the sender's transfer in a cts, and the flow in a data frame or an ack.
  std::uint64_t key;
  /// The call, in an announcement. A send's `root` is its number of dimensions, and an all_to_all's is its checksum.
  Signature signature;
};
static_assert(sizeof(Header) == transport::header_bytes);

inline const Header& header_of(const transport::Frame& frame) noexcept {
  return *reinterpret_cast<const Header*>(frame.header);
}

/// Word that a rank has ended a scope. The native backend carries it in order with the scope's frames, and does not
/// read it.
struct ScopeEnd {
  int world_rank;  ///< The peer that it comes from, or goes to.
  std::uint64_t context;
  std::int64_t timeout_nanoseconds;  ///< The scope's timeout on that rank.
  std::string failure;               ///< Empty if the scope has closed without one.
};

/// What an announcement or a cts says beyond its header: a send's shape, or where an exposed tensor lies.
struct HeaderExtension {
  std::size_t bytes = 0;  ///< A multiple of 8.
  std::array<std::byte, transport::max_extension_bytes> data;
};

/// No schedule for a group of this size has more flows on one link.
constexpr std::uint64_t max_flows(int ranks) noexcept { return 64 * static_cast<std::uint64_t>(ranks); }

/// As the digest of a rejected call: its rank ran short of memory or reached a limit, and had no bad argument.
inline constexpr std::uint64_t rejected_as_exhausted = 1;

/// Credit is counted in these units.
inline constexpr std::size_t credit_bytes = 64;

/// The credit that an eager frame costs, which covers the receiver's bookkeeping too.
constexpr std::uint16_t credit_for(std::size_t bytes) noexcept {
  return static_cast<std::uint16_t>(bytes / credit_bytes + 4);
}

}  // namespace tutti::native
