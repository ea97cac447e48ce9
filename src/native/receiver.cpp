// The half of `Protocol` that takes in frames, and gives each to its transfer.
#include <fmt/format.h>

#include <algorithm>

#include "native/agreement.hpp"
#include "native/protocol.hpp"

namespace tutti::native {
namespace {

/// With `progress_bytes`, this bounds one call of `progress`.
constexpr int progress_frames_per_peer = 512;

/// A look at other hosts is a system call, which calls within a host should seldom have to wait for.
constexpr int local_turns_per_poll = 256;

}  // namespace

bool Protocol::poll_other_hosts() {
  if (far_transfers_ == 0 && --local_turns_ > 0) return false;
  const bool has_moved = network_.poll(callers_);
  local_turns_ = has_moved ? 0 : local_turns_per_poll;
  for (const int caller : callers_) peer_for(caller);
  callers_.clear();
  return has_moved;
}

std::byte* Protocol::landing_for(int peer, const std::byte* header, std::size_t bytes) noexcept {
  const auto& arriving = *reinterpret_cast<const Header*>(header);
  if (arriving.type() != FrameType::data || arriving.note_bytes != 0) return nullptr;
  const PeerState* link = addressee(arriving, *peers_[peer]);
  if (link == nullptr || arriving.key >= link->streams.size()) return nullptr;
  return ScheduleInterpreter::landing_for(*link, arriving.key, bytes);
}

bool Protocol::receive_from(Endpoint& peer) {
  int frames = 0;
  for (; frames < progress_frames_per_peer; ++frames) {
    RecvFrame* parcel = peer.receive();
    if (parcel == nullptr) break;
    on_frame(*parcel);
  }
  peer.is_behind = frames == progress_frames_per_peer;
  return frames > 0;
}

/// Every frame is kept for a call, used, or reported as a violation. Only those of a retired group are dropped.
void Protocol::on_frame(RecvFrame& parcel) {
  const Header& header = parcel.header;
  if (header.type() > FrameType::ack || header.space() > Space::own_message) [[unlikely]] {
    return refuse_frame(parcel, "its type is unknown");
  }
  if (header.note_bytes > std::min(parcel.payload.size(), transport::max_note_bytes)) [[unlikely]] {
    return refuse_frame(parcel, "its note is too long");
  }
  const bool has_data = header.type() == FrameType::open_with_data || header.type() == FrameType::data;
  if (!has_data && !parcel.data().empty()) [[unlikely]] {
    return refuse_frame(parcel, "it should have no data");
  }
  if (header.type() == FrameType::open || header.type() == FrameType::open_with_data) {
    if (PeerState* link = matcher_.match(parcel)) return on_open(*link, parcel);
    return revoked_.contains(header.context) ? parcel.sender->discard(parcel) : matcher_.keep(parcel);
  }
  PeerState* link = addressee(header, *parcel.sender);
  if (link == nullptr) return refuse_frame(parcel, "it is for a call that is not under way", /*is_stray=*/true);
  wake(*link->transfer);
  if (has_data) return on_data(*link, parcel);
  if (header.type() == FrameType::ack) {
    if (header.key >= link->streams.size()) return refuse_frame(parcel, "it acknowledges an unknown stream");
    ++link->streams[header.key].acknowledged;
  } else {
    if (link->transfer->kind() != CallKind::send) return refuse_frame(parcel, "it answers a call that is no send");
    on_answer(*link, header);
  }
  parcel.sender->discard(parcel);
}

void Protocol::refuse_frame(RecvFrame& parcel, const char* what, bool is_stray) {
  const Violation violation{
      .context = parcel.header.context, .world_rank = parcel.sender->world_rank(), .what = what, .is_stray = is_stray};
  parcel.sender->discard(parcel);
  if (!revoked_.contains(violation.context)) violations_.push_back(violation);
}

void Protocol::on_answer(PeerState& link, const Header& header) {
  Transfer& send = *link.transfer;
  if (header.type() == FrameType::accept) {
    link.remote = static_cast<std::uint32_t>(header.key);
    link.is_open = true;
    send.unopened = 0;
    return;
  }
  const std::string sent = describe(send.request.call->signature);
  send.error = Error(errc::mismatch, fmt::format("the receive on rank {} cannot take {}", link.rank, sent),
                     {send.group().rank, link.rank});
}

/// Null if the frame's group has failed since. In a sound group, no frame outlives the transfer that it is for.
PeerState* Protocol::addressee(const Header& header, const Endpoint& sender) noexcept {
  if (header.transfer >= transfers_.all().size()) return nullptr;
  Transfer& transfer = *transfers_.all()[header.transfer];
  if (transfer.request.group == nullptr || transfer.group().context != header.context) return nullptr;
  return transfer.link_with(sender);
}

/// A peer that has its schedule first may use streams that are not yet known here.
inline void Protocol::on_data(PeerState& link, RecvFrame& parcel) {
  Transfer& transfer = *link.transfer;
  const std::uint64_t number = parcel.header.key;
  const std::uint64_t streams = transfer.is_planned
                                    ? transfer.schedule.links()[&link - transfer.links.data()].streams_in
                                    : max_streams(transfer.group().size());
  if (number >= streams) [[unlikely]] {
    return refuse_frame(parcel, "it belongs to an unknown stream");
  }
  if (number >= link.streams.size()) link.streams.resize(number + 1);
  ++link.streams[number].arrived;
  link.streams[number].parcels.push_back(parcel);
  if (parcel.loan == transport::lost_payload) fail_for_lost_payload(transfer);
}

void Protocol::fail_for_lost_payload(Transfer& transfer) {
  const int rank = transfer.group().rank;
  fail(transfer, Error(errc::exhausted, fmt::format("rank {} had no memory to receive data in", rank), {rank}));
}

void Protocol::on_open(PeerState& link, RecvFrame& open) {
  Transfer& transfer = *link.transfer;
  TUTTI_ASSERT(!link.is_open && transfer.unopened > 0);
  link.is_open = true;
  link.remote = open.header.transfer;
  --transfer.unopened;
  PeerState::Stream& first = link.streams.front();
  first.parcels.push_back(open);  // If what follows throws, releasing the transfer gives it back.
  transfer.kind() == CallKind::recv ? on_message(link, open) : on_collective(link, open);
  open.header.type() == FrameType::open_with_data ? void(++first.arrived) : open.sender->discard(open);
  // A roll call may now be waiting only for ranks that have left.
  if (transfer.unopened == 0 || !transfer.group().left.empty()) wake(transfer);
}

inline void Protocol::on_message(PeerState& link, const RecvFrame& open) {
  Transfer& transfer = *link.transfer;
  if (link.rank < 0) {
    const std::vector<int>& members = transfer.group().world_ranks;
    const auto sender = std::ranges::find(members, open.sender->world_rank());
    if (sender == members.end()) {
      return fail(transfer, Error(errc::mismatch, fmt::format("rank {} of the world sent a message, but is no member",
                                                              open.sender->world_rank())));
    }
    link.rank = static_cast<int>(sender - members.begin());
  }
  link.peer = open.sender;
  if (open.loan == transport::lost_payload) return fail_for_lost_payload(transfer);
  transfer.error = compare_message(link, open, geometry_.chunk_bytes);
  if (transfer.error) answer(transfer, FrameType::decline);
}

inline void Protocol::on_collective(PeerState& link, const RecvFrame& open) {
  Transfer& transfer = *link.transfer;
  if (open.loan == transport::lost_payload) return fail_for_lost_payload(transfer);
  const std::optional<Error> mismatch = compare_collective(link, open);
  if (!mismatch) return;
  const auto ran_short = [](const Signature& call) {
    return call.counts == Counts::rejected && call.digest == rejected_as_exhausted;
  };
  const bool is_internal = ran_short(transfer.request.call->signature);
  if (!is_internal && !ran_short(open.header.signature)) return fail(transfer, *mismatch, Transfer::Event::mismatch);
  const int rank = is_internal ? transfer.group().rank : link.rank;
  fail(transfer, Error(errc::exhausted,
                       fmt::format("rank {} could not make its {}, for want of memory or past a limit", rank,
                                   name_of(transfer.kind())),
                       {rank}));
}

}  // namespace tutti::native
