#include "transport/shm/shm_channel.hpp"

namespace tutti::transport::shm {
namespace {

/// A process may have some 65,000 mappings in all.
constexpr std::size_t max_mapped_segments = 256;

}  // namespace

ShmChannel::ShmChannel(const InboundLayout& layout, const Mapping& inbound, int rank, int peer, PeerHandles handles,
                       Traffic& traffic)
    : memory_(std::move(handles.memory)),
      doorbell_(std::move(handles.doorbell)),
      flag_page_(memory_.get(), 0, page_bytes()),
      outbound_(memory_.get(), layout.offset_of(rank), layout.ring_bytes()),
      writer_(outbound_.data(), layout.ring()),
      reader_(inbound.data() + layout.offset_of(peer), layout.ring()),
      shuttles_(inbound.data() + layout.offset_of(peer) + layout.shuttles_offset(),
                outbound_.data() + layout.shuttles_offset(), rank <= peer, layout.shuttle_bytes()),
      largest_frame_(layout.shuttle_bytes()),
      traffic_(traffic) {}

Room ShmChannel::reserve(std::size_t bytes) noexcept {
  if (!goes_by_shuttle(bytes)) return writer_.reserve(bytes);
  Room room = writer_.reserve(0);
  if (room.payload != nullptr) room.payload = shuttles_.data(shuttles_.next(bytes));
  return room;
}

bool ShmChannel::receive(Frame& frame) noexcept {
  if (!reader_.receive(frame)) return false;
  if (frame.loan == no_loan) return true;
  frame.payload = shuttles_.data(frame.loan);
  shuttles_.note_arrival(frame.loan, frame.bytes);
  return true;
}

void ShmChannel::commit(std::size_t bytes) noexcept {
  writer_.commit(bytes, goes_by_shuttle(bytes) ? shuttles_.take(bytes) : no_loan);
  ++traffic_.frames;
  traffic_.bytes += bytes;
  // The peer can work on one chunk while the next is written.
  unpublished_bytes_ += bytes;
  if (unpublished_bytes_ >= largest_frame_ / 2) publish();
}

void ShmChannel::publish() noexcept {
  if (!writer_.publish()) return;
  unpublished_bytes_ = 0;
  ++traffic_.writes;
  has_news_ = true;
}

void ShmChannel::flush() noexcept {
  publish();
  if (!std::exchange(has_news_, false)) return;
  // With the fence in `request_wakeup`: either the peer sees the news, or this rank sees the flag.
  std::atomic_thread_fence(std::memory_order_seq_cst);
  std::atomic<std::uint32_t>& asleep = sleep_flag(flag_page_);
  if (asleep.load(std::memory_order_relaxed) == 0 || asleep.exchange(0, std::memory_order_relaxed) == 0) return;
  doorbell_.ring();
  ++traffic_.wakeups;
}

std::shared_ptr<PeerSegment> ShmChannel::map(const Segment& segment) {
  // The peer may have freed what was at this offset. A mapping of the same size then shows what is there now.
  const auto found = segments_.find(segment.offset);
  if (found != segments_.end() && found->second->mapped_bytes() == segment.bytes) return found->second;
  if (found == segments_.end() && segments_.size() == max_mapped_segments) segments_.erase(segments_.begin());
  return segments_.insert_or_assign(segment.offset, std::make_shared<PeerSegment>(memory_.get(), segment))
      .first->second;
}

}  // namespace tutti::transport::shm
