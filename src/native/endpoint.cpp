#include "native/endpoint.hpp"

#include <algorithm>

#include "native/transfer.hpp"

namespace tutti::native {

Endpoint::Endpoint(int world_rank, transport::Network& network, PeerPools& pools)
    : channel_(network.channel(world_rank)),
      stream_(channel_.stream()),
      pools_(pools),
      world_rank_(world_rank),
      window_chunks_(stream_ == nullptr
                         ? network.geometry().window_chunks
                         : static_cast<int>(network.geometry().tcp_window_bytes / network.geometry().chunk_bytes)),
      credit_limit_(static_cast<int>(network.geometry().eager_bytes / credit_bytes)) {}

void Endpoint::send(const Header& header, std::span<const std::byte> note, Transfer& transfer) {
  if (std::byte* payload = reserve(note.size())) {
    std::ranges::copy(note, payload);
    commit(header, note.size());
    return;
  }
  Kept& kept = pools_.kept.take();
  kept.header = header;
  kept.note.bytes = note.size();
  std::ranges::copy(note, kept.note.data.begin());
  kept.peer = this;
  kept.transfer = &transfer;
  backlog_.push_back(kept);
  transfer.unsent.push_back(kept);
}

Transfer* Endpoint::send_kept() noexcept {
  if (backlog_.empty()) return nullptr;
  Kept& kept = backlog_.front();
  std::byte* payload = reserve_in_channel(kept.note.bytes);
  if (payload == nullptr) return nullptr;
  std::copy_n(kept.note.data.begin(), kept.note.bytes, payload);
  commit(kept.header, kept.note.bytes);
  Transfer* transfer = kept.transfer;
  if (stream_ != nullptr) transfer->link_with(*this)->mark = mark();
  forget(kept);
  return transfer;
}

bool Endpoint::has_kept(const Transfer& transfer) const noexcept {
  for (const Kept& kept : transfer.unsent) {  // NOLINT(readability-use-anyofallof): a `List` is no std range.
    if (kept.peer == this) return true;
  }
  return false;
}

void Endpoint::forget(Kept& kept) noexcept {
  kept.Hook<>::unlink();
  kept.Hook<OfTransfer>::unlink();
  pools_.kept.give_back(kept);
}

RecvFrame& Endpoint::hold(const transport::Frame& frame) {
  RecvFrame& parcel = pools_.parcels.take();
  parcel.header = header_of(frame);
  parcel.payload = {frame.payload, frame.bytes};
  parcel.sender = this;
  parcel.index = frame.index;
  parcel.loan = frame.loan;
  if (frame.loan == transport::no_loan) in_channel_.push_back(parcel);
  count_in(frame);
  return parcel;
}

void Endpoint::discard(RecvFrame& parcel) noexcept {
  give_back(parcel.header.type(), parcel.payload.size(), parcel.loan);
  parcel.Hook<>::unlink();
  parcel.Hook<InChannel>::unlink();
  if (!parcel.spill.empty()) parcel.spill = std::vector<std::byte>();
  pools_.parcels.give_back(parcel);
  touch();
}

void Endpoint::release_consumed() {
  while (true) {
    const std::uint64_t oldest = in_channel_.empty() ? received_ : in_channel_.front().index;
    if (oldest != released_) channel_.release(released_ = oldest);
    if (in_channel_.empty() || !channel_.is_crowded()) return;
    RecvFrame& parcel = in_channel_.front();
    parcel.spill.assign(parcel.payload.begin(), parcel.payload.end());
    parcel.payload = parcel.spill;
    in_channel_.pop_front();
  }
}

void Endpoint::flush() {
  release_consumed();
  channel_.flush();
}

}  // namespace tutti::native
