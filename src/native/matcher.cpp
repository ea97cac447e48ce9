#include "native/matcher.hpp"

#include "base/hash.hpp"

namespace tutti::native {
namespace {

constexpr int any_rank = -1;

MatchKey of_any_tag(std::uint64_t context) noexcept {
  return {.context = context, .key = 0, .world_rank = any_rank - 1, .space = MatchSpace::message};
}

bool takes_any_tag(const PeerState& link) noexcept { return link.transfer->request.call->takes_any_tag; }

/// The key of a link that names its tag.
MatchKey key_of(const PeerState& link) noexcept {
  const Transfer& transfer = *link.transfer;
  return {.context = transfer.group().context,
          .key = transfer.request.call->key,
          .world_rank = link.peer != nullptr ? link.peer->world_rank() : any_rank,
          .space = transfer.space};
}

MatchKey key_of(const RecvFrame& announcement) noexcept {
  return {.context = announcement.header.context,
          .key = announcement.header.key,
          .world_rank = announcement.source->world_rank(),
          .space = announcement.header.space()};
}

MatchKey from_any_source(MatchKey key) noexcept {
  key.world_rank = any_rank;
  return key;
}

MatchKey without_tag(MatchKey key) noexcept {
  key.key = 0;
  return key;
}

void erase_if_empty(auto& table, const MatchKey& key) {
  if (const auto found = table.find(key); found->second.empty()) table.erase(found);
}

/// The first of the sends that `table` has for `key`, or null.
const RecvFrame* oldest_in(auto& table, const MatchKey& key) {
  const auto found = table.find(key);
  return found == table.end() ? nullptr : &found->second.front();
}

/// Either may be null.
PeerState* older_of(PeerState* one, PeerState* other) noexcept {
  return one == nullptr || (other != nullptr && other->order < one->order) ? other : one;
}

std::uint32_t& indexed(Endpoint& peer, MatchSpace space) noexcept {
  return peer.matching.indexed[static_cast<std::size_t>(space)];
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

MatchQueue* Matcher::find(const MatchKey& key) {
  const auto found = queues_.find(key);
  return found == queues_.end() ? nullptr : &found->second;
}

void Matcher::erase_if_unused(MatchQueue& queue) {
  if (queue.empty()) queues_.erase(MatchKey(queue.key));
}

RecvFrame* Matcher::take_unexpected(MatchQueue& queue) {
  RecvFrame& announcement = queue.unexpected.pop_front();
  --indexed(*announcement.source, queue.key.space);
  unexpected_bytes_ -= announcement.data().size();
  if (announcement.Hook<AmongSources>::is_linked()) {
    announcement.Hook<AmongSources>::unlink();
    announcement.Hook<AmongTags>::unlink();
    erase_if_empty(sends_, from_any_source(queue.key));
  }
  if (announcement.Hook<AmongTagsOfSource>::is_linked()) {
    announcement.Hook<AmongTagsOfSource>::unlink();
    erase_if_empty(sends_of_source_, without_tag(queue.key));
    erase_if_empty(sends_of_group_, without_tag(from_any_source(queue.key)));
  }
  erase_if_unused(queue);
  return &announcement;
}

void Matcher::index(PeerState& link) {
  link.queue = &find_or_make(takes_any_tag(link) ? of_any_tag(link.transfer->group().context) : key_of(link));
  link.queue->posted.push_back(link);
  link.queue->key.world_rank >= 0 ? void(++indexed(*link.peer, link.transfer->space)) : void(++wildcards_);
}

RecvFrame* Matcher::post(PeerState& link) {
  TUTTI_ASSERT(!link.is_linked() && link.queue == nullptr);
  link.order = ++last_order_;
  if (takes_any_tag(link)) return post_for_any_tag(link);
  if (link.peer == nullptr) return post_wildcard(link);
  if (indexed(*link.peer, link.transfer->space) > 0) {
    MatchQueue* queue = find(key_of(link));
    if (queue != nullptr && !queue->unexpected.empty()) return take_unexpected(*queue);
  }
  link.peer->matching.posted.push_back(link);
  return nullptr;
}

RecvFrame* Matcher::post_wildcard(PeerState& link) { return take_or_wait(link, oldest_in(sends_, key_of(link))); }

RecvFrame* Matcher::post_for_any_tag(PeerState& link) {
  while (!new_sends_.empty()) {
    RecvFrame& send = new_sends_.front();
    const MatchKey key = without_tag(key_of(send));
    auto& of_source = sends_of_source_[key];
    auto& of_group = sends_of_group_[from_any_source(key)];
    of_group.push_back(new_sends_.pop_front());
    of_source.push_back(send);
  }
  const MatchKey key = without_tag(key_of(link));
  return take_or_wait(link, link.peer != nullptr ? oldest_in(sends_of_source_, key) : oldest_in(sends_of_group_, key));
}

RecvFrame* Matcher::take_or_wait(PeerState& link, const RecvFrame* send) {
  if (send != nullptr) return take_unexpected(*find(key_of(*send)));
  index(link);
  return nullptr;
}

void Matcher::withdraw(PeerState& link) noexcept {
  link.unlink();
  if (link.queue == nullptr) return;
  link.queue->key.world_rank >= 0 ? void(--indexed(*link.peer, link.transfer->space)) : void(--wildcards_);
  erase_if_unused(*std::exchange(link.queue, nullptr));
}

/// The oldest link that waits for `key` from `peer`, or null. Those that are indexed are older than those in the list.
inline PeerState* Matcher::oldest_posted(Endpoint& peer, const MatchKey& key) {
  if (indexed(peer, key.space) > 0) {
    const MatchQueue* queue = find(key);
    if (queue != nullptr && !queue->posted.empty()) return &queue->posted.front();
  }
  for (const List<PeerState>& posted = peer.matching.posted; !posted.empty(); index(posted.front())) {
    if (key_of(posted.front()) == key) return &posted.front();
  }
  return nullptr;
}

/// The oldest receive from any source or of any tag that would take a send with `key`, or null.
PeerState* Matcher::oldest_wildcard(const RecvFrame& announcement, const MatchKey& key) {
  const MatchQueue* of_tag = find(from_any_source(key));
  PeerState* oldest = of_tag != nullptr ? &of_tag->posted.front() : nullptr;
  const MatchQueue* untagged = key.space == MatchSpace::message ? find(of_any_tag(key.context)) : nullptr;
  if (untagged == nullptr) return oldest;
  for (PeerState& link : untagged->posted) {
    if (link.peer == nullptr || link.peer == announcement.source) return older_of(oldest, &link);
  }
  return oldest;
}

PeerState* Matcher::match(const RecvFrame& announcement) {
  const MatchKey key = key_of(announcement);
  PeerState* link = oldest_posted(*announcement.source, key);
  if (wildcards_ > 0 && announcement.header.signature.kind == CallKind::send)
    link = older_of(link, oldest_wildcard(announcement, key));
  if (link != nullptr) withdraw(*link);
  return link;
}

void Matcher::add_unexpected(RecvFrame& announcement) {
  MatchQueue& queue = find_or_make(key_of(announcement));
  TUTTI_ASSERT(queue.posted.empty());
  if (announcement.header.signature.kind == CallKind::send) {
    sends_[from_any_source(queue.key)].push_back(announcement);
    new_sends_.push_back(announcement);
  }
  queue.unexpected.push_back(announcement);
  ++indexed(*announcement.source, queue.key.space);
  unexpected_bytes_ += announcement.data().size();
}

MatchQueue* Matcher::find_older(Endpoint& peer, MatchKey key) {
  while (!peer.matching.posted.empty()) index(peer.matching.posted.front());
  if (MatchQueue* queue = indexed(peer, key.space) > 0 ? find(key) : nullptr) return queue;
  if (wildcards_ == 0 || key.space != MatchSpace::message) return nullptr;
  MatchQueue* wildcards = find(from_any_source(key));
  return wildcards != nullptr ? wildcards : find(of_any_tag(key.context));
}

void Matcher::forget(std::uint64_t context) noexcept {
  const auto group = queues_by_group_.extract(context);
  while (group && !group.mapped().empty()) {
    MatchQueue& queue = group.mapped().front();
    if (queue.unexpected.empty()) {
      queue.unlink();
      erase_if_unused(queue);
    } else {
      RecvFrame& announcement = *take_unexpected(queue);
      announcement.source->release(announcement);
    }
  }
}

}  // namespace tutti::native
