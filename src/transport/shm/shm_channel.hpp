#pragma once

#include <map>

#include "transport/shm/adaptive_copier.hpp"
#include "transport/shm/arena.hpp"
#include "transport/shm/inbound.hpp"
#include "transport/shm/ready_flags.hpp"

namespace tutti::transport::shm {

/// What a rank hands to each peer on its host.
struct PeerHandles {
  Descriptor memory;
  Descriptor doorbell;
};

/// The flag that a rank sets when it is about to sleep. The one peer that then wakes it clears the flag.
inline std::atomic<std::uint32_t>& sleep_flag(const Mapping& inbound) noexcept {
  return *reinterpret_cast<std::atomic<std::uint32_t>*>(inbound.data());
}

/// A channel within a host: a ring in the peer's memory file to write to, and one in this rank's to read from.
class ShmChannel final : public Channel {
 public:
  /// `rank` and `peer` are numbered within their host.
  ShmChannel(const InboundLayout& layout, const Mapping& inbound, int rank, int peer, PeerHandles handles,
             Traffic& traffic);

  Reservation reserve(std::size_t bytes) noexcept override;
  std::byte* reserve_over(int buffer_id, std::size_t bytes) noexcept override;
  bool has_room() noexcept override { return writer_.reserve(largest_frame_).payload != nullptr; }
  void show_part(std::size_t bytes, std::size_t written) noexcept override;
  void commit(std::size_t bytes) noexcept override;
  void publish() noexcept override;
  void flush() noexcept override;
  void prefetch() noexcept override { reader_.prefetch(); }
  bool receive(Frame& frame) noexcept override;
  std::size_t preview(Frame& frame) noexcept override;
  void release(std::uint64_t index) noexcept override { has_update_ |= reader_.release(index); }
  void release_buffer(int buffer_id) noexcept override { bounce_buffers_.give_back(buffer_id); }
  [[nodiscard]] bool is_above_high_water() const noexcept override { return reader_.is_above_high_water(); }
  AdaptiveCopier* adaptive_copier(std::size_t bytes) noexcept override {
    return bytes >= largest_frame_ / 4 && !bounce_buffers_.can_carry(bytes) ? &adaptive_copier_ : nullptr;
  }

  /// Maps one of the peer's allocations, or finds it still mapped.
  std::shared_ptr<PeerSegment> map(const Segment& segment);

 private:
  [[nodiscard]] bool uses_bounce_buffer(std::size_t bytes) const noexcept {
    return !RingLayout::is_inline(bytes) && bounce_buffers_.can_carry(bytes);
  }

  int rank_;
  Descriptor memory_;
  Doorbell doorbell_;
  Mapping flag_page_;
  Mapping outbound_;
  RingWriter writer_;
  RingReader reader_;
  BounceBuffers bounce_buffers_;
  AdaptiveCopier adaptive_copier_;
  std::size_t largest_frame_;
  std::size_t unpublished_bytes_ = 0;
  bool has_update_ = false;
  Traffic& traffic_;
  std::map<std::uint64_t, std::shared_ptr<PeerSegment>> segments_;
};

}  // namespace tutti::transport::shm
