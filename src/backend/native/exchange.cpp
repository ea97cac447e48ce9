#include "backend/native/exchange.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "backend/native/agreement.hpp"
#include "backend/native/short_reduction.hpp"

namespace tutti::native {
namespace {

/// The bounds on one call of `progress`, which keep it to some tens of microseconds.
constexpr std::int64_t progress_bytes = 256 << 10;
constexpr int progress_frames_per_peer = 512;

std::vector<std::unique_ptr<Peer>> make_peers(transport::Network& network, Pool<Parcel>& parcels,
                                              List<Peer>& unflushed) {
  std::vector<std::unique_ptr<Peer>> peers(network.size());
  for (int rank = 0; rank < network.size(); ++rank) {
    peers[rank] = std::make_unique<Peer>(rank, network, parcels, unflushed);
  }
  return peers;
}

}  // namespace

Exchange::Exchange(transport::Network& network)
    : network_(network),
      geometry_(network.geometry()),
      peers_(make_peers(network, parcels_, unflushed_)),
      matcher_(peers_),
      stepper_(geometry_) {}

inline Transfer& Exchange::prepare(const Request& request) {
  Transfer& transfer = transfers_.take();
  transfer.request = request;
  transfer.event = Transfer::Event::none;
  transfer.is_sized = request.call->signature.counts != Counts::learned;
  transfer.is_planned = transfer.is_short = transfer.is_advertised = false;
  transfer.unsent = 0;
  transfer.balance = 0;

  const Membership& group = *request.group;
  const bool is_message = is_point_to_point(transfer.kind());
  transfer.unopened = is_message ? 1 : group.size() - 1;
  transfer.links.resize(transfer.unopened);
  int index = 0;
  for (Link& link : transfer.links) {
    link.transfer = &transfer;
    link.rank = is_message ? request.call->collective.root : algorithms::peer_at(index++, group.rank);
    link.peer = link.rank < 0 ? nullptr : peers_[group.world_ranks[link.rank]].get();
    link.is_announced = link.is_open = false;
    link.location.reset();
    for (Link::Stream& stream : link.streams) stream.arrived = stream.acknowledged = 0;
  }
  return transfer;
}

Transfer& Exchange::start(const Request& request) {
  Transfer& transfer = prepare(request);
  const Membership& group = transfer.group();
  if (transfer.kind() != CallKind::send) {
    if (transfer.kind() != CallKind::recv) announce(transfer);
    for (Link& link : transfer.links) {
      if (Parcel* open = matcher_.post(link)) on_open(link, *open);
    }
  } else if (std::ranges::count(group.closed, transfer.links.front().rank) == 0) {
    announce(transfer);
    if (transfer.is_planned && transfer.unfinished == 0) {
      transfer.links.front().is_open = true;
      transfer.unopened = 0;
    }
  }
  if (transfer.unopened == 0 || !group.closed.empty()) wake(transfer);
  return transfer;
}

void Exchange::announce(Transfer& transfer) {
  write_note(transfer);
  if (!transfer.request.is_held && transfer.is_sized && !advertise(transfer)) {
    if (short_reduction::start(transfer, stepper_.one_round_bytes(transfer.group()))) return;
    stepper_.plan(transfer, /*is_mapped=*/false);
    stepper_.send_eagerly(transfer);
  }
  for (Link& link : transfer.links) {
    if (std::exchange(link.is_announced, true)) continue;
    link.peer->send(transfer.announcement(link, FrameType::open),
                    std::span(transfer.note.data).first(transfer.note.bytes), transfer);
  }
}

/// Offers peers the tensor itself, if it is one that they can map. The schedule then depends on their offers.
bool Exchange::advertise(Transfer& transfer) {
  const Collective& moved = *transfer.request.moved;
  const std::size_t bytes = moved.count * size_of(moved.dtype);
  if (bytes < min_mapped_bytes || moved.kind != CallKind::all_reduce || moved.output.is_borrowed()) return false;
  const std::byte* data = moved.output.dense(0, moved.count);
  if (transfer.links.empty() || data == nullptr || !moved.is_in_place) return false;
  if (moved.reduction.op() == ReduceOp::premul_sum) return false;
  const std::optional<transport::shm::Segment> location = network_.arena().locate(data, bytes);
  if (!location) return false;
  std::memcpy(transfer.note.data.data(), &*location, transfer.note.bytes = sizeof *location);
  return transfer.is_advertised = true;
}

void Exchange::resume(Transfer& transfer) {
  if (transfer.event == Transfer::Event::counted) {
    transfer.event = Transfer::Event::none;
    transfer.is_sized = true;
  }
  transfer.request.is_held = false;
  wake(transfer);
}

void Exchange::refuse(Transfer& transfer, const Error& error) {
  if (transfer.kind() != CallKind::recv) return fail(transfer, error, /*breaks_group=*/true);
  transfer.error = error;
  answer(transfer, FrameType::decline);
  resume(transfer);
}

void Exchange::release(Transfer& transfer) {
  if (transfer.is_advertised && transfer.event != Transfer::Event::succeeded) {
    network_.arena().cut_off(transfer.request.moved->output.dense(0, 1));
  }
  for (Link& link : transfer.links) {
    if (link.is_linked()) matcher_.withdraw(link);
    if (transfer.unsent > 0) link.peer->forget(transfer);
    for (const Link::Stream& stream : link.streams) {
      while (!stream.parcels.empty()) link.peer->discard(stream.parcels.front());
    }
    if (link.mapped) link.mapped.reset();
  }
  transfer.unlink();
  transfer.request.group = nullptr;
  transfer.error.reset();
  transfers_.give_back(transfer);
}

bool Exchange::progress() {
  bool has_moved = false;
  std::int64_t budget = progress_bytes;
  for (const std::unique_ptr<Peer>& peer : peers_) {
    has_moved |= receive_from(*peer);
    if (peer->has_kept() || !peer->blocked.empty()) has_moved |= unblock(*peer, budget);
  }
  has_moved |= !runnable_.empty();
  budget = progress_bytes;  // Their own, or transfers that fill a channel could starve them.
  while (!runnable_.empty() && budget > 0) advance(runnable_.pop_front(), budget);
  return has_moved;
}

void Exchange::flush() {
  while (!unflushed_.empty()) unflushed_.pop_front().flush();
}

inline bool Exchange::receive_from(Peer& peer) {
  int frames = 0;
  for (; frames < progress_frames_per_peer; ++frames) {
    Parcel* parcel = peer.receive();
    if (parcel == nullptr) break;
    on_frame(*parcel);
  }
  return frames > 0;
}

void Exchange::on_frame(Parcel& parcel) {
  const Header& header = parcel.header;
  if (header.type() == FrameType::open || header.type() == FrameType::open_with_data) {
    if (Link* link = matcher_.match(parcel)) return on_open(*link, parcel);
    if (!retired_.contains(header.context)) return matcher_.keep(parcel);
  } else if (Link* link = addressee(parcel)) {
    Transfer& transfer = *link->transfer;
    wake(transfer);
    if (header.type() == FrameType::data) {
      Link::Stream& stream = link->streams[header.key % algorithms::max_streams];
      ++stream.arrived;
      return stream.parcels.push_back(parcel);
    }
    if (header.type() == FrameType::ack) {
      ++link->streams[header.key % algorithms::max_streams].acknowledged;
    } else if (header.type() == FrameType::accept) {
      link->remote = static_cast<std::uint32_t>(header.key);
      link->is_open = true;
      transfer.unopened = 0;
    } else {
      const std::string sent = describe(transfer.request.call->signature);
      transfer.error = Error(errc::mismatch, fmt::format("the receive on rank {} cannot take {}", link->rank, sent),
                             {transfer.group().rank, link->rank});
    }
  }
  parcel.sender->discard(parcel);
}

/// Null if the frame's group has failed since. In a sound group, no frame outlives the transfer that it is for.
Link* Exchange::addressee(const Parcel& parcel) noexcept {
  if (parcel.header.transfer >= transfers_.all().size()) return nullptr;
  Transfer& transfer = *transfers_.all()[parcel.header.transfer];
  if (transfer.request.group == nullptr || transfer.group().context != parcel.header.context) return nullptr;
  const auto link = std::ranges::find(transfer.links, parcel.sender, &Link::peer);
  return link == transfer.links.end() ? nullptr : &*link;
}

void Exchange::on_open(Link& link, Parcel& open) {
  Transfer& transfer = *link.transfer;
  link.is_open = true;
  link.remote = open.header.transfer;
  --transfer.unopened;
  if (transfer.kind() == CallKind::recv) {
    const std::vector<int>& members = transfer.group().world_ranks;
    link.peer = open.sender;
    if (link.rank < 0)
      link.rank = static_cast<int>(std::ranges::find(members, link.peer->world_rank()) - members.begin());
    transfer.error = compare_message(link, open, geometry_.chunk_bytes);
    if (transfer.error) answer(transfer, FrameType::decline);
  } else if (const std::optional<Error> error = compare_collective(link, open)) {
    fail(transfer, *error, /*breaks_group=*/true);
  }
  if (open.header.type() == FrameType::open_with_data) {
    link.streams.front().parcels.push_back(open);
    ++link.streams.front().arrived;
  } else {
    link.peer->discard(open);
  }
  if (transfer.unopened == 0) wake(transfer);
}

inline void Exchange::wake(Transfer& transfer) noexcept {
  if (transfer.event == Transfer::Event::none) runnable_.push_back(transfer);
}

bool Exchange::unblock(Peer& peer, std::int64_t& budget) {
  bool has_moved = false;
  while (Transfer* transfer = peer.send_kept()) {
    has_moved = true;
    if (transfer->unsent == 0) wake(*transfer);
  }
  // One at a time, or each freed chunk would cost a visit to every waiting transfer.
  while (!peer.blocked.empty() && peer.has_room()) {
    has_moved = true;
    if (budget <= 0) break;
    advance(peer.blocked.pop_front(), budget);
  }
  return has_moved;
}

void Exchange::advance(Transfer& transfer, std::int64_t& budget) {
  const Membership& group = transfer.group();
  if (group.is_broken) return;
  if (transfer.error) {
    if (transfer.unsent == 0) return report(transfer, Transfer::Event::failed);
  } else if (transfer.unopened == 0 && !transfer.request.is_held && transfer.balance == 0) {
    // A balance that is not zero means that two other ranks disagree. They know it, and will say how.
    if (!transfer.is_sized) return report(transfer, Transfer::Event::counted);
    try {
      move_data(transfer, budget);
    } catch (const Error& error) {
      return fail(transfer, error, /*breaks_group=*/true);
    } catch (const std::exception& error) {
      const std::string message = fmt::format("the call threw on rank {}: {}", group.rank, error.what());
      return fail(transfer, Error(errc::aborted, message, {group.rank}), /*breaks_group=*/true);
    } catch (...) {
      const std::string message = fmt::format("the custom reduction threw on rank {}", group.rank);
      return fail(transfer, Error(errc::aborted, message, {group.rank}), /*breaks_group=*/true);
    }
    if (transfer.unfinished == 0 && transfer.unsent == 0) return report(transfer, Transfer::Event::succeeded);
  }
  if (group.closed.empty()) return;
  if (const std::optional<Error> lost = find_lost_peer(transfer)) {
    fail(transfer, *lost, !group.dead.empty() || transfer.space() != Space::message);
  }
}

inline void Exchange::move_data(Transfer& transfer, std::int64_t& budget) {
  if (transfer.is_short) {
    budget -= static_cast<std::int64_t>(transfer.request.moved->count * size_of(transfer.request.moved->dtype));
    return short_reduction::try_finish(transfer, sources_);
  }
  if (!transfer.is_planned) {
    stepper_.plan(transfer, transfer.is_advertised && map_peers(transfer));
    if (transfer.kind() == CallKind::recv) answer(transfer, FrameType::accept);
  }
  const Stepper::Stop stop = stepper_.run(transfer, budget);
  if (stop.is_out_of_budget) {
    runnable_.push_back(transfer);
  } else if (stop.full != nullptr) {
    stop.full->blocked.push_back(transfer);
  }
}

bool Exchange::map_peers(Transfer& transfer) {
  if (!std::ranges::all_of(transfer.links, [](const Link& link) { return link.location.has_value(); })) return false;
  for (Link& link : transfer.links) {
    if (link.location) link.mapped = network_.map(link.peer->world_rank(), *link.location);
    if (link.mapped) continue;
    const int rank = transfer.group().rank;
    throw Error(errc::exhausted, fmt::format("rank {} cannot map the tensor of rank {}", rank, link.rank), {rank});
  }
  return true;
}

void Exchange::answer(Transfer& transfer, FrameType type) {
  if (transfer.envelope.is_complete) return;
  const Link& link = transfer.links.front();
  link.peer->send(transfer.header(type, link.remote, transfer.id), {}, transfer);
}

inline void Exchange::report(Transfer& transfer, Transfer::Event event) noexcept {
  transfer.event = event;
  events_.push_back(transfer);
}

void Exchange::fail(Transfer& transfer, const Error& error, bool breaks_group) {
  if (transfer.event == Transfer::Event::broke) return;
  transfer.error = error;
  transfer.group().is_broken |= breaks_group;
  report(transfer, breaks_group ? Transfer::Event::broke : Transfer::Event::failed);
}

void Exchange::note_departure(Membership& group, int rank, bool is_dead) {
  group.closed.push_back(rank);
  if (is_dead) group.dead.push_back(rank);
  for (const std::unique_ptr<Transfer>& transfer : transfers_.all()) {
    if (transfer->request.group == &group) wake(*transfer);
  }
}

void Exchange::retire(Membership& group) {
  group.is_broken = true;
  if (!retired_.insert(group.context).second) return;
  for (const int world_rank : group.world_ranks) peers_[world_rank]->forget(group.context);
  matcher_.forget(group.context);
}

}  // namespace tutti::native
