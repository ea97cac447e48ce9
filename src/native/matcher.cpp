#include "native/matcher.hpp"

#include "base/hash.hpp"

namespace tutti::native {
namespace {

constexpr int any_rank = -1;

MatchKey key_of(const PeerState& link) noexcept {
  const Transfer& transfer = *link.transfer;
  return {.context = transfer.group().context,
          .key = transfer.request.call->key,
          .world_rank = link.peer != nullptr ? link.peer->world_rank() : any_rank,
          .space = transfer.space()};
}

MatchKey key_of(const RecvFrame& announcement) noexcept {
  return {.context = announcement.header.context,
          .key = announcement.header.key,
          .world_rank = announcement.source->world_rank(),
          .space = announcement.header.space()};
}

}  // namespace

std::size_t Matcher::Hash::operator()(const MatchKey& queue) const noexcept {
  return mix(queue.context + (static_cast<std::uint64_t>(queue.world_rank) << 2U) + static_cast<unsigned>(queue.space),
             queue.key);
}

MatchQueue& Matcher::find_or_make(const MatchKey& key) {
  MatchQueue& queue = queues_[key];
  if (!queue.is_linked()) {
    queue.key = key;
    queues_by_group_[key.context].push_back(queue);
  }
  return queue;
}

/// Finds or makes a queue of `peer`'s. The last stays when empty, so a run of calls on one key never touches the map.
MatchQueue& Matcher::queue_for(Endpoint& peer, const MatchKey& key) {
  MatchQueue* before = peer.recent_queue;
  if (before != nullptr && before->key == key) return *before;
  peer.recent_queue = &find_or_make(key);
  peer.recent_queue->is_recent = true;
  if (before != nullptr) {
    before->is_recent = false;
    erase_if_unused(*before);
  }
  return *peer.recent_queue;
}

MatchQueue* Matcher::find(const MatchKey& key) {
  const auto found = queues_.find(key);
  return found == queues_.end() ? nullptr : &found->second;
}

void Matcher::erase_if_unused(MatchQueue& queue) {
  const MatchKey key = queue.key;
  if (queue.empty() && !queue.is_recent) queues_.erase(key);
}

RecvFrame* Matcher::take_unexpected(MatchQueue& queue) {
  RecvFrame& announcement = queue.unexpected.pop_front();
  --unexpected_frames_;
  unexpected_bytes_ -= announcement.data().size();
  return &announcement;
}

RecvFrame* Matcher::post(PeerState& link) {
  link.order = ++last_order_;
  if (link.peer == nullptr) return post_wildcard(link);
  MatchQueue& queue = queue_for(*link.peer, key_of(link));
  if (!queue.unexpected.empty()) return take_unexpected(queue);
  TUTTI_ASSERT(!link.is_linked());
  queue.posted.push_back(link);
  return nullptr;
}

RecvFrame* Matcher::post_wildcard(PeerState& link) {
  const MatchKey wildcard = key_of(link);
  MatchQueue* oldest = nullptr;
  MatchKey key = wildcard;
  for (const int world_rank : link.transfer->group().world_ranks) {
    key.world_rank = world_rank;
    MatchQueue* queue = find(key);
    if (queue == nullptr || queue->unexpected.empty()) continue;
    if (oldest == nullptr || queue->unexpected.front().order < oldest->unexpected.front().order) oldest = queue;
  }
  if (oldest != nullptr) {
    RecvFrame* announcement = take_unexpected(*oldest);
    erase_if_unused(*oldest);
    return announcement;
  }
  find_or_make(wildcard).posted.push_back(link);
  ++wildcards_;
  return nullptr;
}

void Matcher::withdraw(PeerState& link) noexcept {
  link.unlink();
  if (link.peer == nullptr) --wildcards_;
  erase_if_unused(queues_.at(key_of(link)));
}

PeerState* Matcher::match(const RecvFrame& announcement) {
  MatchKey key = key_of(announcement);
  MatchQueue& queue = queue_for(*announcement.source, key);
  if (wildcards_ > 0) {
    key.world_rank = any_rank;
    const MatchQueue* wild = find(key);
    if (wild != nullptr && (queue.posted.empty() || wild->posted.front().order < queue.posted.front().order)) {
      PeerState& link = wild->posted.front();
      withdraw(link);
      return &link;
    }
  }
  return queue.posted.empty() ? nullptr : &queue.posted.pop_front();
}

void Matcher::add_unexpected(RecvFrame& announcement) {
  announcement.order = ++last_order_;
  ++unexpected_frames_;
  unexpected_bytes_ += announcement.data().size();
  MatchQueue& queue = queue_for(*announcement.source, key_of(announcement));
  TUTTI_ASSERT(queue.posted.empty());
  queue.unexpected.push_back(announcement);
}

void Matcher::forget(std::uint64_t context) noexcept {
  const auto group = queues_by_group_.extract(context);
  while (group && !group.mapped().empty()) {
    MatchQueue& queue = group.mapped().pop_front();
    while (!queue.unexpected.empty()) {
      RecvFrame& announcement = *take_unexpected(queue);
      announcement.source->release(announcement);
    }
    erase_if_unused(queue);
  }
}

}  // namespace tutti::native
