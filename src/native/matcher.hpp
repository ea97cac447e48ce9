#pragma once

#include <unordered_map>

#include "base/recycling.hpp"
#include "native/transfer.hpp"

namespace tutti::native {

/// What a call and an announcement must have in common to match.
struct MatchKey {
  std::uint64_t context;
  std::uint64_t key;
  int world_rank;  ///< Negative for any source, and for a group's one queue of the receives that take any tag.
  MatchSpace space;

  bool operator==(const MatchKey&) const = default;
};

/// For one `MatchKey`, the posted calls that wait for a peer's announcement, or its unexpected ones. Never both.
struct MatchQueue : Hook<> {
  [[nodiscard]] bool empty() const noexcept { return posted.empty() && unexpected.empty(); }

  MatchKey key{};
  List<PeerState> posted;
  List<RecvFrame> unexpected;
};

/// Pairs this rank's calls with the announcements of its peers, first with first. No sequence number is needed, so a
/// key with nothing waiting takes no memory.
///
/// A peer's announcements mostly come in the order of this rank's calls. So a posted link waits in a plain list, and is
/// *indexed*, by a move to its key's queue, only once an announcement has passed it by.
class Matcher {
 public:
  /// Returns the unexpected frame that `link` matches. If there is none, returns null, and `link` waits for one.
  RecvFrame* post(PeerState& link);
  /// Stops `link` from waiting.
  void withdraw(PeerState& link) noexcept;

  /// The waiting link that `announcement` matches, or null.
  PeerState* match(const RecvFrame& announcement);
  /// Keeps an announcement that matched nothing, for a later `post`.
  void add_unexpected(RecvFrame& announcement);
  /// For a short call, which waits past the matcher. `find_older` gives the queue of `key`, or that of a receive from
  /// any source or of any tag, if it holds something that comes before the call. `may_have_older` is a quick first
  /// look.
  [[nodiscard]] bool may_have_older(const Endpoint& peer, MatchSpace space) const noexcept {
    return !peer.matching.posted.empty() || peer.matching.indexed[static_cast<std::size_t>(space)] > 0 ||
           (wildcards_ > 0 && space == MatchSpace::message);
  }
  MatchQueue* find_older(Endpoint& peer, MatchKey key);
  /// Takes the oldest frame of `queue`, which may be gone afterwards.
  RecvFrame* take_unexpected(MatchQueue& queue);

  /// Discards a group's unexpected frames.
  void forget(std::uint64_t context) noexcept;

  [[nodiscard]] std::size_t queue_count() const noexcept { return queues_.size(); }
  [[nodiscard]] std::size_t unexpected_bytes() const noexcept { return unexpected_bytes_; }

 private:
  struct Hash {
    std::size_t operator()(const MatchKey& queue) const noexcept;
  };

  MatchQueue& find_or_make(const MatchKey& key);
  void index(PeerState& link);
  PeerState* oldest_posted(Endpoint& peer, const MatchKey& key);
  MatchQueue* find(const MatchKey& key);
  RecvFrame* post_wildcard(PeerState& link);
  RecvFrame* post_for_any_tag(PeerState& link);
  RecvFrame* take_or_wait(PeerState& link, const RecvFrame* send);
  PeerState* oldest_wildcard(const RecvFrame& announcement, const MatchKey& key);
  void erase_if_unused(MatchQueue& queue);

  template <class Value>
  using Table =
      std::unordered_map<MatchKey, Value, Hash, std::equal_to<>, RecyclingAllocator<std::pair<const MatchKey, Value>>>;

  Table<MatchQueue> queues_;
  Table<List<RecvFrame, AmongSources>> sends_;  // The unexpected sends again, in order of arrival from any source.
  // And again, whatever their tag. They wait in the plain list until a receive of any tag has them indexed.
  List<RecvFrame, AmongTags> new_sends_;
  Table<List<RecvFrame, AmongTags>> sends_of_group_;
  Table<List<RecvFrame, AmongTagsOfSource>> sends_of_source_;
  std::unordered_map<std::uint64_t, List<MatchQueue>> queues_by_group_;
  std::uint64_t last_order_ = 0;
  std::size_t wildcards_ = 0;
  std::size_t unexpected_bytes_ = 0;
};

}  // namespace tutti::native
