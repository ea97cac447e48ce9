#include "native/matcher.hpp"

#include "base/hash.hpp"

namespace tutti::native {
namespace {

constexpr int any_rank = -1;

LaneKey key_of(const PeerState& link) noexcept {
  const Transfer& transfer = *link.transfer;
  return {.context = transfer.group().context,
          .key = transfer.request.call->key,
          .world_rank = link.peer != nullptr ? link.peer->world_rank() : any_rank,
          .space = transfer.space()};
}

LaneKey key_of(const RecvFrame& open) noexcept {
  return {.context = open.header.context,
          .key = open.header.key,
          .world_rank = open.sender->world_rank(),
          .space = open.header.space()};
}

}  // namespace

std::size_t Matcher::Hash::operator()(const LaneKey& lane) const noexcept {
  return mix(lane.context + (static_cast<std::uint64_t>(lane.world_rank) << 2U) + static_cast<unsigned>(lane.space),
             lane.key);
}

Lane& Matcher::find_or_make(const LaneKey& key) {
  Lane& lane = lanes_[key];
  if (!lane.is_linked()) {
    lane.key = key;
    lanes_by_group_[key.context].push_back(lane);
  }
  return lane;
}

/// Each peer's last lane stays even when it is empty, so a run of calls on one key never touches the map.
Lane& Matcher::lane_for(Endpoint& peer, const LaneKey& key) {
  Lane* before = peer.recent_lane;
  if (before != nullptr && before->key == key) return *before;
  peer.recent_lane = &find_or_make(key);
  if (before != nullptr) tidy(*before);
  return *peer.recent_lane;
}

Lane* Matcher::find(const LaneKey& key) {
  const auto found = lanes_.find(key);
  return found == lanes_.end() ? nullptr : &found->second;
}

void Matcher::tidy(Lane& lane) {
  const LaneKey key = lane.key;
  if (lane.empty() && (key.world_rank == any_rank || peers_[key.world_rank]->recent_lane != &lane)) lanes_.erase(key);
}

RecvFrame* Matcher::take_early(Lane& lane) {
  RecvFrame& open = lane.early.pop_front();
  --early_frames_;
  early_bytes_ -= open.data().size();
  return &open;
}

RecvFrame* Matcher::post(PeerState& link) {
  link.order = ++clock_;
  if (link.peer == nullptr) return post_wildcard(link);
  Lane& lane = lane_for(*link.peer, key_of(link));
  if (!lane.early.empty()) return take_early(lane);
  TUTTI_ASSERT(!link.is_linked());
  lane.posted.push_back(link);
  return nullptr;
}

RecvFrame* Matcher::post_wildcard(PeerState& link) {
  const LaneKey wildcard = key_of(link);
  Lane* oldest = nullptr;
  LaneKey key = wildcard;
  for (const int world_rank : link.transfer->group().world_ranks) {
    key.world_rank = world_rank;
    Lane* lane = find(key);
    if (lane == nullptr || lane->early.empty()) continue;
    if (oldest == nullptr || lane->early.front().order < oldest->early.front().order) oldest = lane;
  }
  if (oldest != nullptr) {
    RecvFrame* open = take_early(*oldest);
    tidy(*oldest);
    return open;
  }
  find_or_make(wildcard).posted.push_back(link);
  ++wildcards_;
  return nullptr;
}

void Matcher::withdraw(PeerState& link) noexcept {
  link.unlink();
  if (link.peer == nullptr) --wildcards_;
  tidy(lanes_.at(key_of(link)));
}

PeerState* Matcher::match(const RecvFrame& open) {
  LaneKey key = key_of(open);
  Lane& lane = lane_for(*open.sender, key);
  if (wildcards_ > 0) {
    key.world_rank = any_rank;
    const Lane* wild = find(key);
    if (wild != nullptr && (lane.posted.empty() || wild->posted.front().order < lane.posted.front().order)) {
      PeerState& link = wild->posted.front();
      withdraw(link);
      return &link;
    }
  }
  return lane.posted.empty() ? nullptr : &lane.posted.pop_front();
}

void Matcher::keep(RecvFrame& open) {
  open.order = ++clock_;
  ++early_frames_;
  early_bytes_ += open.data().size();
  Lane& lane = lane_for(*open.sender, key_of(open));
  TUTTI_ASSERT(lane.posted.empty());
  lane.early.push_back(open);
}

void Matcher::forget(std::uint64_t context) noexcept {
  const auto group = lanes_by_group_.extract(context);
  while (group && !group.mapped().empty()) {
    Lane& lane = group.mapped().pop_front();
    while (!lane.early.empty()) {
      RecvFrame& open = *take_early(lane);
      open.sender->discard(open);
    }
    tidy(lane);
  }
}

}  // namespace tutti::native
