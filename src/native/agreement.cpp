#include "native/agreement.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "base/hash.hpp"
#include "base/text.hpp"
#include "native/schedule_interpreter.hpp"
#include "tensor/geometry.hpp"

namespace tutti::native {
namespace {

/// The most that one rank may give to a backend's own all-gather, which serves to start it.
constexpr std::int64_t max_internal_dynamic_bytes = 16 << 20;

template <class T>
T read_extension(const RecvFrame& announcement) noexcept {
  T value{};
  const std::span<const std::byte> bytes = announcement.extension();
  std::copy_n(bytes.begin(), std::min(sizeof value, bytes.size()), reinterpret_cast<std::byte*>(&value));
  return value;
}

Error malformed(const PeerState& link, std::string_view what) {
  return {errc::mismatch, fmt::format("rank {} announced {}", link.rank, what), {link.rank}};
}

/// Rejects an announced size that is negative, or could overflow the sum for which the output will be allocated.
std::optional<Error> check_dynamic_size(const PeerState& link) {
  const Transfer& transfer = *link.transfer;
  const std::int64_t most = transfer.request.is_internal
                                ? max_internal_dynamic_bytes
                                : std::numeric_limits<std::int64_t>::max() / transfer.group().size();
  if (link.count >= 0 && link.count <= most) return std::nullopt;
  return malformed(link, fmt::format("a size of {}, which must be from 0 to {}", link.count, most));
}

/// The shape that a send announces, or nothing if that does not fit its dtype and count. The output is allocated by the
/// shape, and then filled by the count.
std::optional<Shape> shape_sent(const RecvFrame& announcement) {
  const Signature& sent = announcement.header.signature;
  const auto sizes = read_extension<std::array<std::int64_t, Shape::max_dims>>(announcement);
  const std::size_t dims = std::min(announcement.extension().size() / sizeof sizes[0], sizes.size());
  const Shape shape = sent.root == 1 ? Shape(sent.count) : Shape(std::span(sizes).first(dims));
  try {
    return checked_numel(shape, sent.dtype) == sent.count ? std::optional(shape) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

/// A rank that shrinks the group or ends a scope is not lost, and must not be taken for one to leave out.
errc code_for_lost(const GroupView& group, const std::vector<int>& ranks) noexcept {
  const auto has_gone = [&](int rank) {
    return group.states[rank] == MemberState::closed ? !group.is_scope : group.states[rank] > MemberState::shrinking;
  };
  return std::ranges::any_of(ranks, has_gone) ? errc::peer_lost : errc::aborted;
}

/// The error that names the ranks absent from a monitored barrier, once every one of them has left the group.
std::optional<Error> find_absent_ranks(const Transfer& monitored) {
  std::vector<int> absent;
  for (const PeerState& link : monitored.links) {
    if (link.is_open) continue;
    if (!monitored.group().has_left(link.rank)) return std::nullopt;
    absent.push_back(link.rank);
  }
  return absent.empty() ? std::nullopt : std::optional(lost_peers(monitored.group(), absent));
}

}  // namespace

void prepare_announcements(Transfer& transfer) noexcept {
  const Call& call = *transfer.request.call;
  HeaderExtension& extension = transfer.extension;
  extension.bytes = 0;
  if (call.signature.counts == Counts::pairwise) {
    transfer.count_checksum = transfer.own_checksum = count_checksum_of(transfer.group(), [&](int peer) {
      const Collective& collective = call.collective;
      return std::pair(share_of(collective, collective.input_counts, peer),
                       share_of(collective, collective.output_counts, peer));
    });
  } else if (call.shape) {
    std::memcpy(extension.data.data(), call.shape->begin(),
                extension.bytes = call.shape->size() * sizeof(std::int64_t));
  }
}

bool read_location(PeerState& link, const RecvFrame& frame) noexcept {
  if (!frame.extension().empty()) link.location = read_extension<transport::shm::Segment>(frame);
  return link.location.has_value();
}

std::optional<Error> compare_collective(PeerState& link, const RecvFrame& announcement) {
  Transfer& transfer = *link.transfer;
  const Call& call = *transfer.request.call;
  const int rank = transfer.group().rank;
  const Signature& mine = call.signature;
  if (mine.counts == Counts::same && announcement.header.signature == mine && announcement.extension().empty())
    return std::nullopt;
  Signature theirs = announcement.header.signature;
  link.count = theirs.count;
  if (mine.counts == Counts::rejected && theirs.counts == Counts::rejected) return std::nullopt;
  if (theirs.counts != Counts::same) theirs.count = 0;
  if (theirs.counts == Counts::pairwise) transfer.count_checksum += std::exchange(theirs.root, 0);
  if (theirs != mine) return mismatch_between(rank, mine, link.rank, theirs);

  if (mine.counts == Counts::dynamic) return check_dynamic_size(link);
  if (mine.counts == Counts::pairwise) {
    const std::int64_t expected = share_of(call.collective, call.collective.output_counts, link.rank);
    if (link.count == expected) return std::nullopt;
    return Error(errc::mismatch,
                 fmt::format("the ranks disagree on the count: in all_to_all, rank {} sends {} elements to rank {}, "
                             "which expects {}",
                             link.rank, link.count, rank, expected),
                 {rank, link.rank});
  }
  read_location(link, announcement);
  return std::nullopt;
}

std::optional<Error> compare_message(PeerState& link, const RecvFrame& announcement, std::size_t chunk_bytes) {
  Transfer& transfer = *link.transfer;
  const Signature& mine = transfer.request.call->signature;
  const Signature& sent = announcement.header.signature;
  Envelope& envelope = transfer.envelope;
  envelope.source = link.rank;
  envelope.tag = static_cast<std::int64_t>(announcement.header.key);
  envelope.dtype = sent.dtype;
  envelope.count = sent.count;
  envelope.is_complete =
      announcement.header.type() == FrameType::eager && sent.count * size_of(sent.dtype) <= chunk_bytes;
  if (!have_matching_digests(mine, sent)) return mismatch_between(transfer.group().rank, mine, link.rank, sent);
  if (mine.counts == Counts::dynamic) {
    const std::optional<Shape> shape = shape_sent(announcement);
    if (!shape) return malformed(link, "a tensor whose dtype, shape and count do not fit together");
    envelope.shape = *shape;
    return std::nullopt;
  }
  const bool fits = transfer.is_header_only() ? sent.count == mine.count : sent.count >= 0 && sent.count <= mine.count;
  if (sent.dtype == mine.dtype && fits) return std::nullopt;
  return mismatch_between(transfer.group().rank, mine, link.rank, sent);
}

std::string_view describe(const Membership& group, int rank) noexcept {
  switch (group.states[rank]) {
    case MemberState::present:  // Only this rank is named while it is present.
    case MemberState::shrinking: return "has begun to shrink the group";
    case MemberState::unreachable: return "can no longer be reached";
    case MemberState::silent: return "has been silent for longer than silence_timeout, so is frozen or cut off";
    case MemberState::ended: return "has exited or died";
    case MemberState::closed: return group.is_scope ? "has dropped or closed the scope" : "has closed the group";
    case MemberState::exited: return "has closed all its groups, and left";
    case MemberState::dead: return "has died, or exited without closing";
  }
  return "has left";
}

Error lost_peers(const GroupView& group, const std::vector<int>& ranks) {
  constexpr std::size_t max_named = 8;
  std::vector<std::string> departures;
  for (const int rank : std::span(ranks).first(std::min(ranks.size(), max_named))) {
    const int world_rank = group.world_ranks[rank];
    departures.push_back(
        fmt::format("{}rank {} {}", world_rank == rank ? "" : "world ", world_rank, describe(group, rank)));
  }
  if (ranks.size() > max_named) departures.push_back(fmt::format("and {} more have left", ranks.size() - max_named));
  return {code_for_lost(group, ranks), joined(departures), ranks};
}

std::optional<Error> find_lost_peer(const Transfer& transfer) {
  const GroupView& group = transfer.group();
  if (transfer.request.call->signature.counts == Counts::monitored && transfer.unopened > 0) {
    return find_absent_ranks(transfer);
  }
  std::optional<int> needed;
  if (transfer.is_late) needed = group.left.front();
  for (const PeerState& link : transfer.links) {
    if (link.peer != nullptr && group.has_left(link.rank) && ScheduleInterpreter::needs(transfer, link))
      needed = link.rank;
  }
  // A rank that waits for a live one learns of a death too, since that one may be waiting for the dead.
  if (!group.dead.empty() && (needed || (is_point_to_point(transfer.kind()) && transfer.unopened > 0))) {
    return lost_peers(group, group.dead);
  }
  if (needed) return lost_peers(group, {*needed});
  const bool is_wildcard = transfer.kind() == CallKind::recv && transfer.links.front().peer == nullptr;
  if (is_wildcard && std::ssize(group.left) == group.size() - 1) {
    if (group.is_scope)
      return Error(code_for_lost(group, group.left), "every other rank has left the scope", group.left);
    return Error(errc::peer_lost, "every other rank has closed the group", group.left);
  }
  return std::nullopt;
}

bool is_agreed(const Transfer& transfer) noexcept {
  if (transfer.unopened > 0 || transfer.error || transfer.count_checksum != 0) return false;
  if (!transfer.is_sparse) return true;
  return std::ranges::all_of(std::span(transfer.progress).subspan(transfer.schedule.first_agreeing_step),
                             [](const Transfer::StepState& step) { return step.done == step.total; });
}

std::vector<int> find_stragglers(const Transfer& transfer) {
  std::vector<int> ranks;
  for (const PeerState& link : transfer.links) {
    if (link.peer == nullptr) continue;
    if (transfer.unopened > 0 ? !link.is_open : ScheduleInterpreter::needs(transfer, link)) ranks.push_back(link.rank);
  }
  return ranks;
}

bool is_buffered_send(const Transfer& transfer) noexcept {
  return transfer.kind() == CallKind::send && transfer.is_planned && transfer.unfinished == 0 && transfer.unopened == 0;
}

bool needs_peers(const Transfer& transfer) noexcept {
  return std::ranges::any_of(transfer.links,
                             [&](const PeerState& link) { return ScheduleInterpreter::needs(transfer, link); });
}

std::uint64_t receive_progress(const Transfer& receive) noexcept {
  const PeerState& link = receive.links.front();
  return mix(link.flows.front().arrived, link.peer->missing_bytes());  // On a slow link a chunk takes seconds.
}

}  // namespace tutti::native
