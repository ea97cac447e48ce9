#pragma once

#include <algorithm>

#include "transport/network.hpp"
#include "transport/shm/bounce_buffers.hpp"
#include "transport/shm/ring.hpp"

namespace tutti::transport::shm {

/// The start of a rank's memory file: a page for its flags, then a ring and some bounce buffers for each rank of
/// its host. Each rank computes the layout for itself, so a change needs a new `wire_version`.
class InboundLayout {
 public:
  /// The layout for a host of `ranks`, in a world whose fullest host has `most_ranks` and whose least core has
  /// `cache_bytes`.
  InboundLayout(int ranks, int most_ranks, bool is_whole_world, std::size_t cache_bytes) noexcept
      : ranks_(ranks), cache_bytes_(cache_bytes), ring_(ring_for(most_ranks, is_whole_world, cache_bytes)) {}

  /// Whether senders set `ReadyFlags`. That costs each write a cache miss, so a few rings are better polled.
  [[nodiscard]] bool is_signalled() const noexcept { return ranks_ > 16; }
  [[nodiscard]] RingLayout ring() const noexcept { return ring_; }
  [[nodiscard]] std::size_t ring_bytes() const noexcept {
    return round_up(bounce_offset() + BounceBuffers::per_rank * bounce_buffer_bytes(), page_bytes());
  }
  /// Where the bounce buffers lie, from the start of a ring.
  [[nodiscard]] std::size_t bounce_offset() const noexcept { return ring_.footprint(); }
  [[nodiscard]] std::size_t bounce_buffer_bytes() const noexcept { return params().chunk_bytes + max_extension_bytes; }
  [[nodiscard]] std::size_t offset_of(int sender) const noexcept { return page_bytes() + sender * ring_bytes(); }
  [[nodiscard]] std::size_t total_bytes() const noexcept { return offset_of(ranks_); }

  /// The parameters that suit these rings. Two flows at a full window fill half of one, which is below its high water.
  [[nodiscard]] TransportParams params() const noexcept {
    return {.chunk_bytes = ring_.bytes() / 16,
            .window_chunks = 4,
            .eager_bytes = std::min<std::size_t>(ring_.bytes() / 2, 1 << 20),
            .cache_bytes = cache_bytes_};
  }

 private:
  /// At its largest, a ring's chunks in flight each way fill half of a core's second-level cache. Rings shrink as
  /// ranks are added, so that a rank's memory grows slowly. With one rank on each of several hosts, a ring serves only
  /// a rank's sends to itself, and is sized for the long chunks that suit TCP.
  static RingLayout ring_for(int ranks, bool is_whole_world, std::size_t cache_bytes) noexcept {
    constexpr std::size_t all_rings = 4 << 20;
    if (ranks == 1 && !is_whole_world) return {1024, all_rings};
    const std::size_t largest = std::bit_floor(std::clamp<std::size_t>(2 * cache_bytes, 64 << 10, all_rings / 2));
    const std::size_t bytes = std::clamp<std::size_t>(std::bit_floor(all_rings / ranks), 64 << 10, largest);
    return {std::max<std::size_t>(bytes / 512, 256), bytes};
  }

  int ranks_;
  std::size_t cache_bytes_;
  RingLayout ring_;
};

}  // namespace tutti::transport::shm
