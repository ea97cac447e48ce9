#include "transport/shm/shm_channel.hpp"

namespace tutti::transport::shm {
namespace {

/// A process may have some 65,000 mappings in all.
constexpr std::size_t max_mapped_segments = 256;

}  // namespace

ShmChannel::ShmChannel(const InboundLayout& layout, const Mapping& inbound, int rank, int peer, PeerHandles handles,
                       Traffic& traffic)
    : Channel(shared_memory_capabilities(layout.is_signalled())),
      rank_(rank),
      memory_(std::move(handles.memory)),
      doorbell_(std::move(handles.doorbell)),
      flag_page_(memory_.get(), 0, page_bytes()),
      outbound_(memory_.get(), layout.offset_of(rank), layout.ring_bytes()),
      writer_(outbound_.data(), layout.ring()),
      reader_(inbound.data() + layout.offset_of(peer), layout.ring()),
      bounce_buffers_(inbound.data() + layout.offset_of(peer) + layout.bounce_offset(),
                      outbound_.data() + layout.bounce_offset(), rank <= peer, layout.bounce_buffer_bytes()),
      largest_frame_(layout.bounce_buffer_bytes()),
      traffic_(traffic) {}

Reservation ShmChannel::reserve(std::size_t bytes) noexcept {
  if (!uses_bounce_buffer(bytes)) return writer_.reserve(bytes);
  Reservation reservation = writer_.reserve(0);
  if (reservation.payload != nullptr) reservation.payload = bounce_buffers_.data(bounce_buffers_.next(bytes));
  return reservation;
}

std::byte* ShmChannel::reserve_over(int buffer_id, std::size_t bytes) noexcept {
  bounce_buffers_.give_back(buffer_id);  // It is now the latest, and of just that size.
  return reserve(bytes).payload;
}

bool ShmChannel::receive(Frame& frame) noexcept {
  if (!reader_.receive(frame)) return false;
  if (frame.buffer_id == no_buffer) return true;
  frame.payload = bounce_buffers_.data(frame.buffer_id);
  bounce_buffers_.note_arrival(frame.buffer_id, frame.bytes);
  return true;
}

std::size_t ShmChannel::preview(Frame& frame) noexcept {
  const std::size_t written = reader_.preview(frame);
  if (written > 0) frame.payload = bounce_buffers_.data(frame.buffer_id);
  return written;
}

void ShmChannel::show_part(std::size_t bytes, std::size_t written) noexcept {
  if (uses_bounce_buffer(bytes)) writer_.show_part(bytes, bounce_buffers_.next(bytes), written);
}

void ShmChannel::commit(std::size_t bytes) noexcept {
  writer_.commit(bytes, uses_bounce_buffer(bytes) ? bounce_buffers_.take(bytes) : no_buffer);
  ++traffic_.frames;
  traffic_.bytes += bytes;
  // The peer can work on one chunk while the next is written.
  unpublished_bytes_ += bytes;
  if (unpublished_bytes_ >= largest_frame_ / 2) publish();
}

void ShmChannel::publish() noexcept {
  if (!writer_.publish()) return;
  if (capabilities().is_signalled) ReadyFlags(flag_page_).set(rank_);
  unpublished_bytes_ = 0;
  ++traffic_.writes;
  has_update_ = true;
}

void ShmChannel::flush() noexcept {
  publish();
  if (!std::exchange(has_update_, false)) return;
  // With the fence in `request_wakeup`: either the peer sees the update, or this rank sees the flag.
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
