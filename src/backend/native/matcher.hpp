#pragma once

#include <unordered_map>

#include "backend/native/transfer.hpp"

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
  List<Link> posted;
  List<Parcel> early;
};

/// Pairs this rank's calls with the open frames of its peers, first with first. No sequence number is needed, so a
/// key with nothing waiting takes no memory.
class Matcher {
 public:
  explicit Matcher(std::span<const std::unique_ptr<Peer>> peers) noexcept : peers_(peers) {}

  /// The early frame that `link` matches. If there is none, `link` waits for one.
  Parcel* post(Link& link);
  /// Stops `link` from waiting.
  void withdraw(Link& link) noexcept;

  /// The waiting link that `open` matches, or null.
  Link* match(const Parcel& open);
  /// Keeps a frame that matched nothing.
  void keep(Parcel& open);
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
  Lane& lane_for(Peer& peer, const LaneKey& key);
  Lane* find(const LaneKey& key);
  Parcel* take_early(Lane& lane);
  Parcel* post_wildcard(Link& link);
  void tidy(Lane& lane);

  std::span<const std::unique_ptr<Peer>> peers_;
  std::unordered_map<LaneKey, Lane, Hash> lanes_;
  std::unordered_map<std::uint64_t, List<Lane>> lanes_by_group_;
  std::uint64_t clock_ = 0;
  std::size_t wildcards_ = 0;
  std::size_t early_frames_ = 0;
  std::size_t early_bytes_ = 0;
};

}  // namespace tutti::native
