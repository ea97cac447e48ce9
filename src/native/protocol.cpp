#include "native/protocol.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "native/agreement.hpp"
#include "native/planning.hpp"

namespace tutti::native {

Protocol::Protocol(transport::Network& network)
    : network_(network),
      geometry_(network.geometry()),
      peers_(network.size()),
      matcher_(peers_),
      stepper_(geometry_.chunk_bytes) {
  known_peers_.reserve(network.size());
  const std::span<const int> hosts = network.hosts();
  for (int rank = 0; rank < network.size(); ++rank) {
    if (hosts[rank] == hosts[network.rank()]) peer_for(rank);
  }
  has_other_hosts_ = std::ssize(known_peers_) < network.size();
}

Endpoint& Protocol::peer_for(int world_rank) {
  std::unique_ptr<Endpoint>& peer = peers_[world_rank];
  if (!peer) [[unlikely]] {
    peer = std::make_unique<Endpoint>(world_rank, network_, pools_);
    known_peers_.push_back(peer.get());
    if (peer->stream() != nullptr) peer->stream()->set_lander(*this);
  }
  return *peer;
}

inline void Protocol::prepare(Transfer& transfer) {
  const Request& request = transfer.request;
  GroupView& group = *request.group;
  TUTTI_ASSERT(transfer.unsent.empty() && !transfer.error);
  group.transfers.push_back(transfer);
  const Counts counts = request.call->signature.counts;
  transfer.event = Transfer::Event::none;
  transfer.is_sized = counts != Counts::dynamic;
  transfer.is_planned = transfer.is_exposed = false;
  transfer.short_stage = ShortStage::none;
  transfer.balance = 0;
  far_transfers_ += group.spans_hosts ? 1 : 0;

  const bool is_message = is_point_to_point(transfer.kind());
  // Counts that differ from pair to pair can be compared only by each pair.
  transfer.is_sparse = group.topology && !is_message && (counts == Counts::same || counts == Counts::rejected);
  transfer.is_late = transfer.is_sparse && !group.left.empty();
  transfer.unopened = is_message ? 1 : group.size() - 1;
  if (transfer.is_sparse) {
    plan(transfer, geometry_, /*is_mapped=*/false);
    transfer.unopened = static_cast<int>(transfer.schedule.links().size());
  }
  transfer.links.resize(transfer.unopened);
  for (int index = 0; index < transfer.unopened; ++index) {
    PeerState& link = transfer.links[index];
    link.transfer = &transfer;
    link.rank = is_message ? request.call->collective.root : algorithms::peer_at(index, group.rank);
    if (transfer.is_sparse) link.rank = transfer.schedule.links()[index].rank;
    link.peer = link.rank < 0 ? nullptr : &peer_for(group.world_ranks[link.rank]);
    link.is_announced = link.is_open = false;
    link.mark = 0;
    link.location.reset();
    for (PeerState::Stream& stream : link.streams) stream.arrived = stream.acknowledged = 0;
  }
  if (transfer.is_sparse) wire(transfer);
}

Transfer& Protocol::start(const Request& request) {
  Transfer& transfer = transfers_.take();
  transfer.request = request;
  try {
    enlist(transfer, /*is_sent=*/false);
  } catch (...) {
    release(transfer);
    throw;
  }
  return transfer;
}

/// Gives a transfer its links and its place. If `is_sent`, it is a short reduction whose open frames have gone.
void Protocol::enlist(Transfer& transfer, bool is_sent) {
  prepare(transfer);
  const GroupView& group = transfer.group();
  if (transfer.kind() != CallKind::send) {
    if (transfer.kind() != CallKind::recv) is_sent ? mark_sent(transfer) : announce(transfer);
    for (PeerState& link : transfer.links) {
      if (RecvFrame* open = matcher_.post(link)) on_open(link, *open);
    }
  } else if (!group.has_left(transfer.links.front().rank)) {
    announce(transfer);
    if (transfer.is_planned && transfer.unfinished == 0) {
      transfer.links.front().is_open = true;
      transfer.unopened = 0;
    }
  }
  if (transfer.unopened == 0 || !group.left.empty()) wake(transfer);
}

void Protocol::announce(Transfer& transfer) {
  write_note(transfer);
  if (!transfer.request.is_paused && transfer.is_sized && !advertise(transfer)) {
    if (const std::optional<EagerAllReduce> call = as_short(transfer)) {
      if (call->send()) return mark_sent(transfer);
      transfer.short_stage = ShortStage::unsent;
      transfer.unfinished = 1;
    } else {
      if (!transfer.is_sparse) {
        plan(transfer, geometry_, /*is_mapped=*/false);
        wire(transfer);
      }
      stepper_.send_eagerly(transfer);
    }
  }
  for (PeerState& link : transfer.links) {
    if (std::exchange(link.is_announced, true)) continue;
    link.peer->send(transfer.announcement(link, FrameType::open),
                    std::span(transfer.note.data).first(transfer.note.bytes), transfer);
    link.mark = link.peer->mark();
  }
}

void Protocol::measure(GroupView& group) {
  group.peers.clear();
  for (int index = 0; !group.topology && index < group.size() - 1; ++index) {
    group.peers.push_back(&peer_for(group.world_ranks[algorithms::peer_at(index, group.rank)]));
  }
  const std::size_t frame_bytes =
      group.spans_hosts ? transport::tcp::StreamChannel::max_short_bytes : geometry_.chunk_bytes;
  group.short_bytes = group.topology ? 0 : std::min(small_bytes(group, geometry_), frame_bytes);
}

inline std::optional<EagerAllReduce> Protocol::as_short(Transfer& transfer) {
  const Collective& moved = *transfer.request.payload;
  if (moved.kind != CallKind::all_reduce || moved.reduction.op() >= ReduceOp::premul_sum) return std::nullopt;
  if (transfer.space() != Space::collective || transfer.is_sparse) return std::nullopt;
  const EagerAllReduce call = EagerAllReduce::of(transfer);
  if (call.input == nullptr || call.output == nullptr || !is_short(*call.group, call.bytes)) return std::nullopt;
  return call;
}

inline void Protocol::mark_sent(Transfer& transfer) noexcept {
  for (PeerState& link : transfer.links) link.mark = link.peer->mark();
  transfer.unfinished = 1;
  transfer.short_stage = ShortStage::sent;
}

/// Sends the input if it has yet to, and reduces if every peer's has come.
inline void Protocol::advance_short(Transfer& transfer, std::int64_t& budget) {
  if (transfer.unfinished == 0) return;
  const EagerAllReduce call = EagerAllReduce::of(transfer);
  budget -= static_cast<std::int64_t>(call.bytes);
  if (transfer.short_stage == ShortStage::unsent) {
    if (Endpoint* full = call.send_late()) return full->blocked.push_back(transfer);
    mark_sent(transfer);
  }
  sources_.resize(transfer.links.size() + 1);
  for (const PeerState& link : transfer.links) {
    const List<RecvFrame>& parcels = link.streams.front().parcels;
    if (parcels.empty()) return;
    sources_[link.rank] = link.checked_data(parcels.front(), call.bytes);
  }
  call.reduce(sources_);
  transfer.unfinished = 0;  // Releasing the transfer gives the parcels back.
}

/// Where peers can map a tensor, if they can and it is worth their while.
std::optional<transport::shm::Segment> Protocol::locate(const GroupView& group, const std::byte* data,
                                                        std::size_t bytes) {
  if (group.spans_hosts || bytes < mapped_bytes(group, geometry_)) return std::nullopt;
  return network_.arena().locate(data, bytes);
}

/// Offers peers the tensor itself, if it is one that they can map. The schedule then depends on their offers.
bool Protocol::advertise(Transfer& transfer) {
  const Collective& moved = *transfer.request.payload;
  const std::size_t bytes = moved.count * size_of(moved.dtype);
  if (bytes < min_mapped_bytes || moved.kind != CallKind::all_reduce || moved.output.is_borrowed()) return false;
  const std::byte* data = moved.output.dense(0, moved.count);
  if (transfer.links.empty() || data == nullptr || !moved.is_in_place) return false;
  if (moved.reduction.op() == ReduceOp::premul_sum) return false;
  const std::optional<transport::shm::Segment> location = locate(transfer.group(), data, bytes);
  if (!location) return false;
  std::memcpy(transfer.note.data.data(), &*location, transfer.note.bytes = sizeof *location);
  return transfer.is_exposed = true;
}

void Protocol::resume(Transfer& transfer) {
  if (transfer.event == Transfer::Event::sizes_known) {
    transfer.event = Transfer::Event::none;
    transfer.is_sized = true;
  }
  transfer.request.is_paused = false;
  wake(transfer);
}

void Protocol::refuse(Transfer& transfer, const Error& error) {
  if (transfer.kind() != CallKind::recv) return fail(transfer, error);
  transfer.error = error;
  answer(transfer, FrameType::decline);
  resume(transfer);
}

void Protocol::release(Transfer& transfer) noexcept {
  TUTTI_ASSERT(transfer.request.group != nullptr);
  while (!transfer.unsent.empty()) transfer.unsent.front().peer->forget(transfer.unsent.front());
  for (PeerState& link : transfer.links) {
    if (link.is_linked()) matcher_.withdraw(link);
    for (const PeerState::Stream& stream : link.streams) {
      while (!stream.parcels.empty()) stream.parcels.front().sender->discard(stream.parcels.front());
    }
    if (link.mapped) link.mapped.reset();
    transport::tcp::StreamChannel* stream = link.peer == nullptr ? nullptr : link.peer->stream();
    const auto* landing = stream == nullptr ? nullptr : reinterpret_cast<const Header*>(stream->landing_header());
    if (landing != nullptr && landing->transfer == transfer.id) stream->abandon_landing();
  }
  far_transfers_ -= transfer.group().spans_hosts ? 1 : 0;
  transfer.Hook<Queued>::unlink();
  transfer.Hook<InGroup>::unlink();
  transfer.request.group = nullptr;
  transfer.error.reset();
  transfers_.give_back(transfer);
}

bool Protocol::progress() {
  bool has_moved = has_other_hosts_ && poll_other_hosts();
  std::int64_t budget = progress_bytes;
  for (Endpoint* peer : known_peers_) {
    has_moved |= receive_from(*peer);
    if (peer->has_kept() || !peer->blocked.empty() || !peer->leaving.empty()) has_moved |= unblock(*peer, budget);
  }
  has_moved |= !runnable_.empty();
  budget = progress_bytes;  // Their own, or transfers that fill a channel could starve them.
  while (!runnable_.empty() && budget > 0) advance(runnable_.pop_front(), budget);
  return has_moved;
}

bool Protocol::unblock(Endpoint& peer, std::int64_t& budget) {
  bool has_moved = false;
  while (Transfer* transfer = peer.send_kept()) {
    has_moved = true;
    if (transfer->unsent.empty()) wake(*transfer);
  }
  while (!peer.leaving.empty() && peer.has_sent(peer.leaving.front().link_with(peer)->mark)) {
    wake(peer.leaving.pop_front());
  }
  // One at a time, or each freed chunk would cost a visit to every waiting transfer.
  while (!peer.blocked.empty() && peer.has_room()) {
    has_moved = true;
    if (budget <= 0) break;
    advance(peer.blocked.pop_front(), budget);
  }
  return has_moved;
}

void Protocol::advance(Transfer& transfer, std::int64_t& budget) {
  const GroupView& group = transfer.group();
  if (group.is_broken) return;
  if (transfer.error) {
    if (transfer.unsent.empty()) return report(transfer, Transfer::Event::call_failed);
  } else if (transfer.unopened == 0 && !transfer.request.is_paused && transfer.balance == 0) {
    // A balance that is not zero means that two other ranks disagree. They know it, and will say how.
    if (!transfer.is_sized) return report(transfer, Transfer::Event::sizes_known);
    try {
      move_data(transfer, budget);
    } catch (const Error& error) {
      return fail(transfer, error);
    } catch (...) {
      const std::string context = fmt::format("the call threw on rank {}", group.rank);
      return fail(transfer, in_context(context, caught_error(), {group.rank}));
    }
    if (transfer.unfinished == 0 && transfer.unsent.empty() && (!group.spans_hosts || has_sent_all(transfer))) {
      return succeed(transfer);
    }
  }
  if (group.left.empty()) return;
  if (const std::optional<Error> lost = find_lost_peer(transfer)) {
    const bool is_alone = group.dead.empty() && transfer.space() == Space::message;
    fail(transfer, *lost, is_alone ? Transfer::Event::call_failed : Transfer::Event::group_failed);
  }
}

/// A chunk that no step has taken shows that its sender ran another schedule.
inline void Protocol::succeed(Transfer& transfer) {
  for (const PeerState& link : transfer.links) {
    for (const PeerState::Stream& stream : link.streams) {
      const bool is_reduced = transfer.is_short() && &stream == link.streams.data() && stream.arrived == 1;
      if (stream.parcels.empty() || is_reduced) continue;
      const std::string message = fmt::format("rank {} sent a chunk that the call has no place for", link.rank);
      return fail(transfer, Error(errc::mismatch, message, {link.rank}));
    }
  }
  report(transfer, Transfer::Event::succeeded);
}

/// If not, it waits for the frames that have yet to.
bool Protocol::has_sent_all(Transfer& transfer) noexcept {
  const auto slow =
      std::ranges::find_if(transfer.links, [](const PeerState& link) { return !link.peer->has_sent(link.mark); });
  if (slow != transfer.links.end()) slow->peer->leaving.push_back(transfer);
  return slow == transfer.links.end();
}

inline void Protocol::move_data(Transfer& transfer, std::int64_t& budget) {
  if (transfer.is_short()) return advance_short(transfer, budget);
  if (!transfer.is_planned) {
    plan(transfer, geometry_, transfer.is_exposed && map_peers(transfer));
    wire(transfer);
    if (transfer.kind() == CallKind::recv) answer(transfer, FrameType::accept);
  }
  const ScheduleInterpreter::Stop stop = stepper_.run(transfer, budget);
  if (stop.is_out_of_budget) {
    runnable_.push_back(transfer);
  } else if (stop.full != nullptr) {
    stop.full->blocked.push_back(transfer);
  }
}

bool Protocol::map_peers(Transfer& transfer) {
  if (!std::ranges::all_of(transfer.links, [](const PeerState& link) { return link.location.has_value(); }))
    return false;
  const Collective& moved = *transfer.request.payload;
  for (PeerState& link : transfer.links) {
    if (link.location->bytes < transport::shm::page_bytes() + moved.count * size_of(moved.dtype)) {
      throw Error(errc::mismatch, fmt::format("rank {} offered a tensor that is too short", link.rank), {link.rank});
    }
    link.mapped = network_.map(link.peer->world_rank(), *link.location);
    if (link.mapped) continue;
    const int rank = transfer.group().rank;
    throw Error(errc::exhausted, fmt::format("rank {} cannot map the tensor of rank {}", rank, link.rank), {rank});
  }
  return true;
}

void Protocol::answer(Transfer& transfer, FrameType type) {
  if (transfer.envelope.is_complete) return;
  const PeerState& link = transfer.links.front();
  link.peer->send(transfer.header(type, link.remote, transfer.id), {}, transfer);
}

inline void Protocol::report(Transfer& transfer, Transfer::Event event) noexcept {
  transfer.event = event;
  events_.push_back(transfer);
}

void Protocol::fail(Transfer& transfer, const Error& error, Transfer::Event event) {
  if (transfer.event >= Transfer::Event::group_failed) return;
  transfer.error = error;
  transfer.group().is_broken |= event >= Transfer::Event::group_failed;
  report(transfer, event);
}

std::uint64_t Protocol::sent_to(int world_rank) const noexcept {
  const Endpoint* peer = peers_[world_rank].get();
  if (peer == nullptr) return 0;
  return peer->stream() == nullptr ? peer->frames_sent() : peer->stream()->departed();
}

bool Protocol::has_heard(int world_rank, std::uint64_t position) const noexcept {
  const Endpoint* peer = peers_[world_rank].get();
  if (peer != nullptr && peer->stream() == nullptr) return !peer->is_behind || peer->frames_received() >= position;
  if (peer == nullptr || !peer->stream()->is_connected()) return position == 0 || position == end_of_frames;
  return peer->stream()->has_delivered(position);
}

void Protocol::fail_unconnected(const Error& cause) {
  const auto is_unconnected = [this](int world_rank) {
    const Endpoint* peer = peers_[world_rank].get();
    return peer == nullptr || (peer->stream() != nullptr && !peer->stream()->is_connected());
  };
  for (const std::unique_ptr<Transfer>& transfer : transfers_.all()) {
    const GroupView* group = transfer->request.group;
    if (group == nullptr || !group->spans_hosts) continue;
    const auto waits = [&](const PeerState& link) {
      if (link.peer == nullptr) return std::ranges::any_of(group->world_ranks, is_unconnected);  // From any source.
      return is_unconnected(link.peer->world_rank());
    };
    if (std::ranges::none_of(transfer->links, waits)) continue;
    fail(*transfer, in_context(fmt::format("on rank {}", group->rank), cause, {group->rank}));
  }
}

bool Protocol::note_departure(GroupView& group, int rank, MemberState standing) {
  if (!group.note_departure(rank, standing)) return false;
  for (Transfer& transfer : group.transfers) wake(transfer);
  return true;
}

void Protocol::revoke(GroupView& group) {
  group.is_broken = true;
  revoked_.insert(group.context);
  matcher_.forget(group.context);
}

void Protocol::forget(std::uint64_t context) noexcept {
  revoked_.erase(context);
  matcher_.forget(context);
}

}  // namespace tutti::native
