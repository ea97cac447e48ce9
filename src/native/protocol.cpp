#include "native/protocol.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error_context.hpp"
#include "native/agreement.hpp"
#include "native/exposure.hpp"

namespace tutti::native {
namespace {

/// Polling other hosts is a system call, which calls within a host should seldom have to wait for.
constexpr int local_passes_per_poll = 256;

/// Every `Sender` that an endpoint is given is a transfer.
Transfer& transfer_of(Sender& sender) noexcept { return static_cast<Transfer&>(sender); }

RecvFrame* frame_from(int rank, const List<RecvFrame>& frames) noexcept {
  for (RecvFrame& frame : frames) {
    if (frame.rank == rank) return &frame;
  }
  return nullptr;
}

}  // namespace

Protocol::Protocol(transport::Network& network)
    : endpoints_(network, *this),
      receiver_(transfers_, endpoints_.params().chunk_bytes),
      interpreter_(network, endpoints_.params().chunk_bytes) {}

std::byte* Protocol::destination_of(int peer, const std::byte* header, std::size_t bytes) noexcept {
  return receiver_.destination_of(*endpoints_.find(peer), *reinterpret_cast<const Header*>(header), bytes);
}

/// Resets a transfer for its request, and gives it its links.
inline void Protocol::prepare(Transfer& transfer) {
  const Request& request = transfer.request;
  GroupView& group = *request.group;
  TUTTI_ASSERT(transfer.unsent.empty() && !transfer.error);
  group.transfers.push_back(transfer);
  const Counts counts = request.call->signature.counts;
  transfer.event = Transfer::Event::none;
  transfer.is_sized = counts != Counts::dynamic;
  transfer.is_planned = transfer.has_offered = transfer.is_exposed = false;
  transfer.count_checksum = 0;
  remote_transfers_ += group.spans_hosts ? 1 : 0;

  const bool is_message = is_point_to_point(transfer.kind());
  transfer.space = is_message ? MatchSpace::message : MatchSpace::collective;
  if (request.is_internal) transfer.space = is_message ? MatchSpace::internal_message : MatchSpace::internal_collective;
  // Counts that differ from pair to pair can be compared only by each pair.
  transfer.is_sparse = group.topology && !is_message && (counts == Counts::same || counts == Counts::rejected);
  transfer.is_late = transfer.is_sparse && !group.left.empty();
  transfer.unopened = is_message ? 1 : group.size() - 1;
  if (transfer.is_sparse) {
    planner_.plan(transfer, /*is_mapped=*/false);
    transfer.unopened = static_cast<int>(transfer.schedule.links().size());
  }
  transfer.links.resize(transfer.unopened);
  for (int index = 0; index < transfer.unopened; ++index) {
    PeerState& link = transfer.links[index];
    link.transfer = &transfer;
    link.rank = is_message ? request.call->collective.root : algorithms::peer_at(index, group.rank);
    if (transfer.is_sparse) link.rank = transfer.schedule.links()[index].rank;
    link.peer = link.rank < 0 ? nullptr : &endpoints_.find_or_make(group.world_ranks[link.rank]);
    if (link.rank < 0) endpoints_.cover(group.highest_world_rank);  // Any member may be the source.
    link.is_announced = link.is_open = link.is_recalled = false;
    link.send_position = 0;
    link.location.reset();
    for (Flow& flow : link.flows) flow.arrived = flow.acknowledged = flow.acks_due = flow.repaid_at = 0;
  }
  if (transfer.is_sparse) bind_links(transfer);
}

Transfer& Protocol::start(const Request& request) {
  Transfer& transfer = transfers_.take();
  transfer.request = request;
  try {
    post(transfer, nullptr);
  } catch (...) {
    release(transfer);
    throw;
  }
  return transfer;
}

void Protocol::take_over(ShortCall& call, const Request& request) {
  call.transfer->request = request;
  const List<RecvFrame> held(std::move(call.frames));
  post(*call.transfer, &held);
}

/// Announces a transfer and posts its links. `held` is null, unless it has been sent as a short call and holds those
/// announcements.
void Protocol::post(Transfer& transfer, const List<RecvFrame>* held) {
  prepare(transfer);
  prepare_announcements(transfer);
  const GroupView& group = transfer.group();
  const bool is_send = transfer.kind() == CallKind::send;
  if (transfer.kind() != CallKind::recv && held != nullptr) {
    planner_.plan(transfer, /*is_mapped=*/false);
    bind_links(transfer);
    ScheduleInterpreter::count_as_sent(transfer);
  } else if (is_send ? !group.has_left(transfer.links.front().rank) : transfer.kind() != CallKind::recv) {
    announce(transfer);
  }
  if (!is_send) {
    for (PeerState& link : transfer.links) {
      RecvFrame* announcement = held != nullptr ? frame_from(link.rank, *held) : nullptr;
      announcement != nullptr ? receiver_.on_announcement(link, *announcement) : receiver_.post(link);
    }
  } else if (transfer.is_planned && transfer.unfinished == 0) {
    transfer.links.front().is_open = true;
    transfer.unopened = 0;
  }
  if (transfer.unopened == 0 || !group.left.empty()) transfers_.wake(transfer);
}

/// Sends every link its announcement: an eager frame where it can, or else an rts.
void Protocol::announce(Transfer& transfer) {
  if (!transfer.request.is_paused && transfer.is_sized && !exposure::offer(transfer, endpoints_)) {
    if (!transfer.is_sparse) {
      planner_.plan(transfer, /*is_mapped=*/false);
      bind_links(transfer);
    }
    interpreter_.send_eagerly(transfer);
  }
  for (PeerState& link : transfer.links) {
    if (std::exchange(link.is_announced, true)) continue;
    link.peer->send(transfer.announcement(link, FrameType::rts),
                    std::span(transfer.extension.data).first(transfer.extension.bytes), transfer);
    link.send_position = link.peer->send_position();
  }
}

void Protocol::resume(Transfer& transfer) {
  if (transfer.event == Transfer::Event::sizes_known) {
    transfer.event = Transfer::Event::none;
    transfer.is_sized = true;
  }
  transfer.request.is_paused = false;
  transfers_.wake(transfer);
}

void Protocol::refuse(Transfer& transfer, const Error& error) {
  if (transfer.kind() != CallKind::recv) return transfers_.fail(transfer, error);
  transfer.error = error;
  transfer.answer(FrameType::nack);
  resume(transfer);
}

void Protocol::release(Transfer& transfer) noexcept {
  TUTTI_ASSERT(transfer.request.group != nullptr);
  while (!transfer.unsent.empty()) transfer.unsent.front().peer->remove_from_backlog(transfer.unsent.front());
  for (PeerState& link : transfer.links) {
    receiver_.withdraw(link);
    for (Flow& flow : link.flows) {
      while (!flow.frames.empty()) flow.frames.front().source->release(flow.frames.front());
      flow.borrowed.reset();
    }
    if (link.mapped) link.mapped.reset();
    if (link.peer != nullptr) link.peer->abandon_in_place(transfer.id);
  }
  transfer.leases.clear();
  remote_transfers_ -= transfer.group().spans_hosts ? 1 : 0;
  transfer.Hook<Queued>::unlink();
  transfer.Hook<InGroup>::unlink();
  transfer.request.group = nullptr;
  transfer.error.reset();
  transfers_.give_back(transfer);
}

[[gnu::noinline]] bool Protocol::poll_other_hosts() {
  if (remote_transfers_ == 0 && --local_passes_ > 0) return false;
  const bool has_moved = endpoints_.network().poll();
  local_passes_ = has_moved ? 0 : local_passes_per_poll;
  return has_moved;
}

inline bool Protocol::visit(Endpoint& peer, std::int64_t& budget) {
  const bool has_received =
      peer.matching.expected.empty() ? receiver_.receive_from(peer) : fast_path_.receive_from(peer);
  return (peer.is_awaited() && unblock(peer, budget)) || has_received;
}

[[gnu::noinline]] bool Protocol::visit_active(std::int64_t& budget) {
  bool has_moved = false;
  endpoints_.activate_ready();
  const List<Endpoint, Active>& active = endpoints_.active();
  for (auto next = active.begin(); next != active.end();) {
    Endpoint& peer = *next;
    has_moved |= visit(peer, budget);
    ++next;
    if (!peer.is_behind && !peer.is_awaited() && peer.matching.expected.empty()) peer.Hook<Active>::unlink();
  }
  return has_moved;
}

bool Protocol::progress() {
  bool has_moved = endpoints_.has_other_hosts() && poll_other_hosts();
  std::int64_t budget = progress_bytes;
  for (Endpoint* peer : endpoints_.polled()) has_moved |= visit(*peer, budget);
  if (endpoints_.has_signalled()) has_moved |= visit_active(budget);
  return transfers_.has_runnable() ? advance_runnable() : has_moved;
}

/// Runnable transfers have a budget of their own, or those that fill a channel could starve them.
[[gnu::noinline]] bool Protocol::advance_runnable() {
  std::int64_t budget = progress_bytes;
  while (transfers_.has_runnable() && budget > 0) advance(transfers_.pop_runnable(), budget);
  return true;
}

/// Serves the frames and transfers that wait for `peer`'s channel, and returns whether any could go on.
[[gnu::noinline]] bool Protocol::unblock(Endpoint& peer, std::int64_t& budget) {
  bool has_moved = false;
  while (Sender* sender = peer.send_backlogged()) {
    has_moved = true;
    Transfer& transfer = transfer_of(*sender);
    if (!peer.capabilities().delivers_on_flush) transfer.link_with(peer)->send_position = peer.send_position();
    if (transfer.unsent.empty()) transfers_.wake(transfer);
  }
  while (!peer.draining.empty() && peer.has_sent(transfer_of(peer.draining.front()).link_with(peer)->send_position)) {
    transfers_.wake(transfer_of(peer.draining.pop_front()));
  }
  // One at a time, or each freed chunk would cost a visit to every waiting transfer.
  while (!peer.blocked.empty() && peer.has_room()) {
    has_moved = true;
    if (budget <= 0) break;
    advance(transfer_of(peer.blocked.pop_front()), budget);
  }
  return has_moved;
}

void Protocol::advance(Transfer& transfer, std::int64_t& budget) {
  const GroupView& group = transfer.group();
  if (group.is_broken) return;
  if (transfer.error) {
    if (transfer.unsent.empty()) return transfers_.report(transfer, Transfer::Event::call_failed);
  } else if (transfer.unopened == 0 && !transfer.request.is_paused && transfer.count_checksum == 0) {
    // A checksum that is not zero means that two other ranks disagree. They know it, and will say how.
    if (!transfer.is_sized) return transfers_.report(transfer, Transfer::Event::sizes_known);
    try {
      move_data(transfer, budget);
    } catch (const Error& error) {
      return transfers_.fail(transfer, error);
    } catch (...) {
      const std::string context = fmt::format("the call threw on rank {}", group.rank);
      return transfers_.fail(transfer, in_context(context, caught_error(), {group.rank}));
    }
    if (transfer.unfinished == 0 && transfer.unsent.empty() &&
        (endpoints_.all_deliver_on_flush() || has_sent_all(transfer))) {
      return succeed(transfer);
    }
  }
  if (group.left.empty()) return;
  if (const std::optional<Error> lost = find_lost_peer(transfer)) {
    const bool is_alone = group.dead.empty() && !group.is_scope && transfer.space == MatchSpace::message;
    transfers_.fail(transfer, *lost, is_alone ? Transfer::Event::call_failed : Transfer::Event::group_failed);
  }
}

/// Reports success, unless a chunk is left that no step has taken, which shows that its sender ran another schedule.
inline void Protocol::succeed(Transfer& transfer) {
  for (const PeerState& link : transfer.links) {
    for (const Flow& flow : link.flows) {
      if (flow.frames.empty()) continue;
      const std::string message = fmt::format("rank {} sent a chunk that the call has no place for", link.rank);
      return transfers_.fail(transfer, Error(errc::mismatch, message, {link.rank}));
    }
  }
  transfers_.report(transfer, Transfer::Event::succeeded);
}

/// Whether all of a transfer's frames have left. If not, queues it on an endpoint that still has some.
bool Protocol::has_sent_all(Transfer& transfer) noexcept {
  const auto slow = std::ranges::find_if(
      transfer.links, [](const PeerState& link) { return !link.peer->has_sent(link.send_position); });
  if (slow == transfer.links.end()) return true;
  slow->peer->draining.push_back(transfer);
  slow->peer->activate();
  return false;
}

inline void Protocol::move_data(Transfer& transfer, std::int64_t& budget) {
  if (!transfer.is_planned) {
    // A receive makes its offer now, and a send takes any that it has had.
    const bool has_offered = transfer.has_offered || transfer.kind() == CallKind::send;
    planner_.plan(transfer, transfer.kind() == CallKind::recv
                                ? exposure::offer(transfer, endpoints_)
                                : has_offered && exposure::accept_offers(transfer, endpoints_.network()));
    bind_links(transfer);
    if (transfer.kind() == CallKind::recv) transfer.answer(FrameType::cts);
  }
  const ScheduleInterpreter::Stop stop = interpreter_.run(transfer, budget);
  if (stop.is_out_of_budget) {
    transfers_.wake(transfer);
  } else if (stop.full != nullptr) {
    stop.full->blocked.push_back(transfer);
    stop.full->activate();
  }
}

void Protocol::fail_unconnected(const Error& cause) {
  const auto is_unconnected = [this](int world_rank) {
    return world_rank != endpoints_.network().rank() && !endpoints_.is_connected(world_rank);
  };
  for (const std::unique_ptr<Transfer>& transfer : transfers_.all()) {
    const GroupView* group = transfer->request.group;
    if (group == nullptr || !group->spans_hosts) continue;
    const auto waits = [&](const PeerState& link) {
      if (link.peer == nullptr) return std::ranges::any_of(group->world_ranks, is_unconnected);  // From any source.
      return is_unconnected(link.peer->world_rank());
    };
    if (std::ranges::none_of(transfer->links, waits)) continue;
    transfers_.fail(*transfer, in_context(fmt::format("on rank {}", group->rank), cause, {group->rank}));
  }
}

bool Protocol::note_departure(GroupView& group, int rank, MemberState state) {
  if (!group.note_departure(rank, state)) return false;
  for (Transfer& transfer : group.transfers) transfers_.wake(transfer);
  return true;
}

void Protocol::revoke(GroupView& group) {
  group.is_broken = true;
  group.is_scope ? receiver_.retire(group.context) : receiver_.revoke(group.context);
}

bool Protocol::try_send(const ScopeEnd& end) noexcept {
  Endpoint* peer = endpoints_.find(end.world_rank);
  const std::size_t bytes = end.failure.size();
  if (peer == nullptr || !peer->is_connected() || bytes > endpoints_.params().chunk_bytes) return false;
  std::byte* payload = peer->has_room() ? peer->reserve(bytes) : nullptr;
  if (payload == nullptr) return false;
  std::ranges::copy(std::as_bytes(std::span(end.failure)), payload);
  peer->commit(bytes, [&](Header& header) {
    header.address(FrameType::end, MatchSpace::collective, 0, end.context, end.timeout_nanoseconds);
    header.signature = {};
  });
  return true;
}

}  // namespace tutti::native
