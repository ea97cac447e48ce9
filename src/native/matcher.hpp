#pragma once

#include <unordered_map>

#include "native/transfer.hpp"

namespace tutti::native {

struct LaneKey {
  std::uint64_t context;
  std::uint64_t key;
  int world_rank;  ///< Negative for any source.
  Space space;

  bool operator==(const LaneKey&) const = default;
};

/// The calls of one group and key that wait for a peer's, or that peer's which came early. Never both.
struct Lane : Hook<> {
  [[nodiscard]] bool empty() const noexcept { return posted.empty() && early.empty(); }

  LaneKey key{};
  List<PeerState> posted;
  List<RecvFrame> early;
};

/// Pairs this rank's calls with the open frames of its peers, first with first. No sequence number is needed, so a
/// key with nothing waiting takes no memory.
class Matcher {
 public:
  explicit Matcher(std::span<const std::unique_ptr<Endpoint>> peers) noexcept : peers_(peers) {}

  /// The early frame that `link` matches. If there is none, `link` waits for one.
  RecvFrame* post(PeerState& link);
  /// Stops `link` from waiting.
  void withdraw(PeerState& link) noexcept;

  /// The waiting link that `open` matches, or null.
  PeerState* match(const RecvFrame& open);
  /// Keeps a frame that matched nothing.
  void keep(RecvFrame& open);
  /// Discards a group's early frames.
  void forget(std::uint64_t context) noexcept;

  [[nodiscard]] std::size_t lanes() const noexcept { return lanes_.size(); }
  [[nodiscard]] bool has_early_frames() const noexcept { return early_frames_ > 0; }
  [[nodiscard]] std::size_t early_bytes() const noexcept { return early_bytes_; }

 private:
  struct Hash {
    std::size_t operator()(const LaneKey& lane) const noexcept;
  };

  Lane& find_or_make(const LaneKey& key);
  Lane& lane_for(Endpoint& peer, const LaneKey& key);
  Lane* find(const LaneKey& key);
  RecvFrame* take_early(Lane& lane);
  RecvFrame* post_wildcard(PeerState& link);
  void tidy(Lane& lane);

  std::span<const std::unique_ptr<Endpoint>> peers_;
  std::unordered_map<LaneKey, Lane, Hash> lanes_;
  std::unordered_map<std::uint64_t, List<Lane>> lanes_by_group_;
  std::uint64_t clock_ = 0;
  std::size_t wildcards_ = 0;
  std::size_t early_frames_ = 0;
  std::size_t early_bytes_ = 0;
};

}  // namespace tutti::native
