#include "backend/native/peer.hpp"

#include <algorithm>

#include "backend/native/transfer.hpp"

namespace tutti::native {

Peer::Peer(int world_rank, transport::Network& network, Pool<Parcel>& parcels, List<Peer>& unflushed)
    : channel_(network.channel(world_rank)),
      stream_(channel_.stream()),
      parcels_(parcels),
      unflushed_(unflushed),
      world_rank_(world_rank),
      window_chunks_(stream_ == nullptr
                         ? network.geometry().window_chunks
                         : static_cast<int>(network.geometry().tcp_window_bytes / network.geometry().chunk_bytes)),
      credit_limit_(static_cast<int>(network.geometry().eager_bytes / credit_bytes)) {}

void Peer::send(const Header& header, std::span<const std::byte> note, Transfer& transfer) {
  if (std::byte* payload = reserve(note.size())) {
    std::ranges::copy(note, payload);
    commit(header, note.size());
    return;
  }
  Kept& kept = backlog_.emplace_back(Kept{.header = header, .note = {}, .transfer = &transfer});
  kept.note.bytes = note.size();
  std::ranges::copy(note, kept.note.data.begin());
  ++transfer.unsent;
}

Transfer* Peer::send_kept() noexcept {
  if (backlog_.empty()) return nullptr;
  const Kept& kept = backlog_.front();
  std::byte* payload = reserve_in_channel(kept.note.bytes);
  if (payload == nullptr) return nullptr;
  std::copy_n(kept.note.data.begin(), kept.note.bytes, payload);
  commit(kept.header, kept.note.bytes);
  Transfer* transfer = kept.transfer;
  if (stream_ != nullptr) transfer->link_with(*this)->mark = mark();
  --transfer->unsent;
  backlog_.pop_front();
  return transfer;
}

bool Peer::has_kept(const Transfer& transfer) const noexcept {
  return std::ranges::find(backlog_, &transfer, &Kept::transfer) != backlog_.end();
}

void Peer::forget(std::uint64_t context) {
  for (const Kept& kept : backlog_) {
    if (kept.header.context == context) --kept.transfer->unsent;
  }
  std::erase_if(backlog_, [&](const Kept& kept) { return kept.header.context == context; });
}

void Peer::forget(const Transfer& transfer) {
  std::erase_if(backlog_, [&](const Kept& kept) { return kept.transfer == &transfer; });
}

Parcel& Peer::hold(const transport::Frame& frame) {
  Parcel& parcel = parcels_.take();
  parcel.header = header_of(frame);
  parcel.payload = {frame.payload, frame.bytes};
  parcel.sender = this;
  parcel.index = frame.index;
  parcel.loan = frame.loan;
  if (frame.loan == transport::no_loan) in_channel_.push_back(parcel);
  count_in(frame);
  return parcel;
}

void Peer::discard(Parcel& parcel) {
  give_back(parcel.header.type(), parcel.payload.size(), parcel.loan);
  parcel.Hook<>::unlink();
  parcel.Hook<InChannel>::unlink();
  if (!parcel.spill.empty()) parcel.spill = std::vector<std::byte>();
  parcels_.give_back(parcel);
  touch();
}

void Peer::release_consumed() {
  while (true) {
    const std::uint64_t oldest = in_channel_.empty() ? received_ : in_channel_.front().index;
    if (oldest != released_) channel_.release(released_ = oldest);
    if (in_channel_.empty() || !channel_.is_crowded()) return;
    Parcel& parcel = in_channel_.pop_front();
    parcel.spill.assign(parcel.payload.begin(), parcel.payload.end());
    parcel.payload = parcel.spill;
  }
}

void Peer::flush() {
  release_consumed();
  channel_.flush();
}

}  // namespace tutti::native
