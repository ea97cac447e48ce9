// The half of `Exchange` that takes in frames, and gives each to its transfer.
#include <fmt/format.h>

#include <algorithm>

#include "backend/native/agreement.hpp"
#include "backend/native/exchange.hpp"

namespace tutti::native {
namespace {

/// With `progress_bytes`, this bounds one call of `progress`.
constexpr int progress_frames_per_peer = 512;

/// A look at other hosts is a system call, which calls within a host should seldom have to wait for.
constexpr int local_turns_per_poll = 256;

}  // namespace

bool Exchange::poll_other_hosts() {
  if (far_transfers_ == 0 && --local_turns_ > 0) return false;
  const bool has_moved = network_.poll(callers_);
  local_turns_ = has_moved ? 0 : local_turns_per_poll;
  for (const int caller : callers_) peer_for(caller);
  callers_.clear();
  return has_moved;
}

std::byte* Exchange::landing_for(int peer, const std::byte* header, std::size_t bytes) noexcept {
  const auto& arriving = *reinterpret_cast<const Header*>(header);
  if (arriving.type() != FrameType::data || arriving.note_bytes != 0) return nullptr;
  const Link* link = addressee(arriving, *peers_[peer]);
  if (link == nullptr || arriving.key >= link->streams.size()) return nullptr;
  return Stepper::landing_for(*link, arriving.key, bytes);
}

bool Exchange::receive_from(Peer& peer) {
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
  if (header.note_bytes > std::min(parcel.payload.size(), transport::max_note_bytes)) {
    return parcel.sender->discard(parcel);
  }
  if (header.type() == FrameType::open || header.type() == FrameType::open_with_data) {
    if (Link* link = matcher_.match(parcel)) return on_open(*link, parcel);
    if (!retired_.contains(header.context)) return matcher_.keep(parcel);
  } else if (Link* link = addressee(header, *parcel.sender)) {
    Transfer& transfer = *link->transfer;
    wake(transfer);
    if (header.type() == FrameType::data) {
      if (on_data(*link, parcel)) return;
    } else if (header.type() == FrameType::ack) {
      if (header.key < link->streams.size()) ++link->streams[header.key].acknowledged;
    } else if (transfer.kind() == CallKind::send) {
      on_answer(*link, header);
    }
  }
  parcel.sender->discard(parcel);
}

void Exchange::on_answer(Link& link, const Header& header) {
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
Link* Exchange::addressee(const Header& header, const Peer& sender) noexcept {
  if (header.transfer >= transfers_.all().size()) return nullptr;
  Transfer& transfer = *transfers_.all()[header.transfer];
  if (transfer.request.group == nullptr || transfer.group().context != header.context) return nullptr;
  return transfer.link_with(sender);
}

/// Returns whether it has kept the parcel. A peer that has its schedule first may use streams not yet known here.
inline bool Exchange::on_data(Link& link, Parcel& parcel) {
  const std::uint64_t number = parcel.header.key;
  if (number >= link.streams.size()) [[unlikely]] {
    if (std::cmp_greater(number, link.transfer->group().size())) return false;
    link.streams.resize(number + 1);
  }
  ++link.streams[number].arrived;
  link.streams[number].parcels.push_back(parcel);
  return true;
}

void Exchange::on_open(Link& link, Parcel& open) {
  Transfer& transfer = *link.transfer;
  link.is_open = true;
  link.remote = open.header.transfer;
  --transfer.unopened;
  if (transfer.kind() == CallKind::recv) {
    const std::vector<int>& members = transfer.group().world_ranks;
    link.peer = open.sender;
    if (link.rank < 0) {
      link.rank = static_cast<int>(std::ranges::find(members, link.peer->world_rank()) - members.begin());
    }
    transfer.error = compare_message(link, open, geometry_.chunk_bytes);
    if (transfer.error) answer(transfer, FrameType::decline);
  } else if (const std::optional<Error> error = compare_collective(link, open)) {
    fail(transfer, *error, Transfer::Event::disagreed);
  }
  if (open.header.type() == FrameType::open_with_data) {
    link.streams.front().parcels.push_back(open);
    ++link.streams.front().arrived;
  } else {
    link.peer->discard(open);
  }
  // A roll call may now be waiting only for ranks that have left.
  if (transfer.unopened == 0 || !transfer.group().departed.empty()) wake(transfer);
}

}  // namespace tutti::native
