#include "native/receiver.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "native/agreement.hpp"
#include "native/schedule_interpreter.hpp"

namespace tutti::native {
namespace {

/// The most frames that one pass takes from a peer. With `progress_bytes`, this bounds the length of a pass.
constexpr int progress_frames_per_peer = 512;

}  // namespace

void Receiver::revoke(std::uint64_t context) {
  revoked_.insert(context);
  matcher_.forget(context);
}

void Receiver::forget(std::uint64_t context) noexcept {
  revoked_.erase(context);
  matcher_.forget(context);
}

void Receiver::retire(std::uint64_t context) {
  retired_.insert(context);
  matcher_.forget(context);
}

std::byte* Receiver::destination_of(const Endpoint& sender, const Header& header, std::size_t bytes) noexcept {
  if (header.type() != FrameType::data || header.extension_bytes != 0) return nullptr;
  const PeerState* link = link_for(header, sender);
  if (link == nullptr || header.key >= link->flows.size()) return nullptr;
  return ScheduleInterpreter::destination_of(*link, header.key, bytes);
}

[[gnu::noinline]] bool Receiver::receive_from(Endpoint& peer) {
  int frames = 0;
  peer.is_behind = true;
  while (frames < progress_frames_per_peer) {
    RecvFrame* frame = peer.receive();
    if (frame == nullptr) {
      peer.is_behind = false;
      break;
    }
    ++frames;
    const bool was_awaited = !peer.matching.posted.empty();
    on_frame(*frame);
    // The next frame is likely to be for a call that is yet to be made, and looking for it would be a cache miss.
    if (was_awaited && peer.matching.posted.empty()) break;
  }
  return frames > 0;
}

[[gnu::noinline]] void Receiver::on_frame(RecvFrame& frame) {
  const Header& header = frame.header;
  if (header.type() == FrameType::end) return on_scope_end(frame);
  if (header.type() > FrameType::end || header.space() > MatchSpace::internal_message) [[unlikely]] {
    return reject(frame, "its type is unknown");
  }
  if (header.extension_bytes > std::min(frame.payload.size(), transport::max_extension_bytes)) [[unlikely]] {
    return reject(frame, "its note is too long");
  }
  const bool has_data = header.type() == FrameType::eager || header.type() == FrameType::data;
  if (!has_data && !frame.data().empty()) [[unlikely]] {
    return reject(frame, "it should have no data");
  }
  if (header.type() == FrameType::rts || header.type() == FrameType::eager) {
    if (PeerState* link = matcher_.match(frame)) return on_announcement(*link, frame);
    return drops_frames_of(header.context) ? frame.source->release(frame) : matcher_.add_unexpected(frame);
  }
  PeerState* link = link_for(header, *frame.source);
  if (link == nullptr) return reject(frame, "it is for a call that is not under way", /*is_stray=*/true);
  transfers_.wake(*link->transfer);
  if (has_data) return on_data(*link, frame);
  if (header.type() == FrameType::ack) {
    if (header.key >= link->flows.size()) return reject(frame, "it acknowledges an unknown stream");
    Flow& flow = link->flows[header.key];
    if (++flow.acknowledged == flow.repaid_at) --link->transfer->unfinished;
  } else {
    if (link->transfer->kind() != CallKind::send) return reject(frame, "it answers a call that is no send");
    on_answer(*link, frame);
  }
  frame.source->release(frame);
}

/// The end of a scope that has failed also comes over the control plane, so a payload that was lost is not missed.
void Receiver::on_scope_end(RecvFrame& frame) {
  if (!transport::is_garbage(frame.buffer_id) && !retired_.contains(frame.header.context)) {
    scope_ends_.push_back({.world_rank = frame.source->world_rank(),
                           .context = frame.header.context,
                           .timeout_nanoseconds = static_cast<std::int64_t>(frame.header.key),
                           .failure = {reinterpret_cast<const char*>(frame.payload.data()), frame.payload.size()}});
  }
  frame.source->release(frame);
}

void Receiver::reject(RecvFrame& frame, const char* what, bool is_stray) {
  const Violation violation{
      .context = frame.header.context, .world_rank = frame.source->world_rank(), .what = what, .is_stray = is_stray};
  frame.source->release(frame);
  if (!drops_frames_of(violation.context)) violations_.push_back(violation);
}

void Receiver::on_answer(PeerState& link, const RecvFrame& answer) {
  const Header& header = answer.header;
  Transfer& send = *link.transfer;
  if (header.type() == FrameType::cts) {
    link.remote = static_cast<std::uint32_t>(header.key);
    link.is_open = true;
    send.unopened = 0;
    if (read_location(link, answer)) send.is_planned = false;
    return;
  }
  const std::string sent = describe(send.request.call->signature);
  send.error = Error(errc::mismatch, fmt::format("the receive on rank {} cannot take {}", link.rank, sent),
                     {send.group().rank, link.rank});
}

/// The link that a frame is for, or null if its group has failed since. In a sound group, no frame outlives its
/// transfer.
PeerState* Receiver::link_for(const Header& header, const Endpoint& sender) noexcept {
  if (header.transfer >= transfers_.all().size()) return nullptr;
  Transfer& transfer = *transfers_.all()[header.transfer];
  if (transfer.request.group == nullptr || transfer.group().context != header.context) return nullptr;
  return transfer.link_with(sender);
}

/// Queues a chunk on its flow. A peer that has its schedule first may use flows that are not yet known here.
inline void Receiver::on_data(PeerState& link, RecvFrame& frame) {
  Transfer& transfer = *link.transfer;
  const std::uint64_t number = frame.header.key;
  const std::uint64_t flows = transfer.is_planned ? transfer.schedule.links()[&link - transfer.links.data()].flows_in
                                                  : max_flows(transfer.group().size());
  if (number >= flows) [[unlikely]] {
    return reject(frame, "it belongs to an unknown stream");
  }
  if (number >= link.flows.size()) link.flows.resize(number + 1);
  ++link.flows[number].arrived;
  link.flows[number].frames.push_back(frame);
  if (transport::is_garbage(frame.buffer_id)) fail_for_lost_payload(link, frame);
}

/// A reset is no rank's fault, so its error names none for `shrink` to leave out.
void Receiver::fail_for_lost_payload(const PeerState& link, const RecvFrame& frame) {
  Transfer& transfer = *link.transfer;
  const int rank = transfer.group().rank;
  if (frame.buffer_id == transport::interrupted_payload) {
    const std::string message = fmt::format(
        "data from rank {} to rank {} was lost when their connection was reset; both live on", link.rank, rank);
    return transfers_.fail(transfer, Error(errc::peer_lost, message));
  }
  transfers_.fail(transfer,
                  Error(errc::exhausted, fmt::format("rank {} had no memory to receive data in", rank), {rank}));
}

void Receiver::on_announcement(PeerState& link, RecvFrame& announcement) {
  Transfer& transfer = *link.transfer;
  TUTTI_ASSERT(!link.is_open && transfer.unopened > 0);
  link.is_open = true;
  link.remote = announcement.header.transfer;
  --transfer.unopened;
  Flow& first = link.flows.front();
  first.frames.push_back(announcement);  // If what follows throws, releasing the transfer frees it.
  transfer.kind() == CallKind::recv ? on_message(link, announcement) : on_collective(link, announcement);
  announcement.header.type() == FrameType::eager ? void(++first.arrived) : announcement.source->release(announcement);
  // A monitored barrier may now be waiting only for ranks that have left.
  if (transfer.unopened == 0 || !transfer.group().left.empty()) transfers_.wake(transfer);
}

inline void Receiver::on_message(PeerState& link, const RecvFrame& announcement) {
  Transfer& transfer = *link.transfer;
  if (link.rank < 0) {
    const std::optional<int> sender = transfer.group().rank_of(announcement.source->world_rank());
    if (!sender) {
      return transfers_.fail(transfer,
                             Error(errc::mismatch, fmt::format("rank {} of the world sent a message, but is no member",
                                                               announcement.source->world_rank())));
    }
    link.rank = *sender;
  }
  link.peer = announcement.source;
  if (transport::is_garbage(announcement.buffer_id)) return fail_for_lost_payload(link, announcement);
  transfer.error = compare_message(link, announcement, chunk_bytes_);
  if (transfer.error) transfer.answer(FrameType::nack);
}

inline void Receiver::on_collective(PeerState& link, const RecvFrame& announcement) {
  Transfer& transfer = *link.transfer;
  if (transport::is_garbage(announcement.buffer_id)) return fail_for_lost_payload(link, announcement);
  const std::optional<Error> mismatch = compare_collective(link, announcement);
  if (!mismatch) return;
  const auto ran_short = [](const Signature& call) {
    return call.counts == Counts::rejected && call.digest == rejected_as_exhausted;
  };
  const bool is_local = ran_short(transfer.request.call->signature);
  if (!is_local && !ran_short(announcement.header.signature))
    return transfers_.fail(transfer, *mismatch, Transfer::Event::mismatch);
  const int rank = is_local ? transfer.group().rank : link.rank;
  transfers_.fail(transfer, Error(errc::exhausted,
                                  fmt::format("rank {} could not make its {}, for want of memory or past a limit", rank,
                                              name_of(transfer.kind())),
                                  {rank}));
}

}  // namespace tutti::native
