#pragma once

#include <algorithm>

#include "base/bytes.hpp"
#include "native/protocol.hpp"

/// A message that says that its sender has left must not overtake that sender's frames. So it gives, for each recipient
/// that has been sent any, the position at which they end.
namespace tutti::runtime {

struct FramePosition {
  std::int64_t peer;
  std::uint64_t position;
};

/// A rank of a full host would list them all. It lists none, and each reads its ring until that is empty.
inline bool lists_position(const transport::Network& network, int peer) noexcept {
  constexpr int most_listed_on_host = 32;
  return network.hosts()[peer] != network.hosts()[network.rank()] || network.ranks_on_host() <= most_listed_on_host;
}

inline void write_positions(ByteWriter& writer, std::span<const int> peers, const native::Protocol& protocol) {
  std::vector<FramePosition> positions;
  for (const int peer : peers) {
    const std::uint64_t position = protocol.sent_to(peer);
    if (position != 0 && lists_position(protocol.network(), peer)) positions.push_back({peer, position});
  }
  writer.values(positions);
}

/// Where the frames from `sender` to this rank end.
inline std::uint64_t read_position(ByteReader& reader, int sender, const transport::Network& network) {
  const std::vector<FramePosition> positions = reader.values<FramePosition>();
  if (!lists_position(network, sender)) return native::Protocol::end_of_frames;
  const auto own = std::ranges::find(positions, network.rank(), &FramePosition::peer);
  return own == positions.end() ? 0 : own->position;
}

}  // namespace tutti::runtime
