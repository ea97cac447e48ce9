#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <utility>

#include "base/assert.hpp"
#include "base/cache.hpp"
#include "transport/channel.hpp"
#include "transport/shm/mapping.hpp"

/// A lock-free queue of frames from one writer to one reader, in memory that starts as zeros.
///
/// Headers go in fixed slots, each with a stamp that says which frame it holds, so a short frame reaches its reader
/// in one cache miss. Longer payloads go in a byte ring beside them, where both sides compute the same positions.
namespace tutti::transport::shm {

struct alignas(2 * cache_line) Slot {
  [[nodiscard]] std::size_t bytes() const noexcept { return payload_info >> 8U; }
  /// The bounce buffer that holds the payload, or `no_buffer` if the payload is in the ring.
  [[nodiscard]] int buffer_id() const noexcept { return static_cast<int>(payload_info & 0xFFU) - 1; }

  /// How much of a payload that is not inline has been written, while the slot has its `preview_stamp`.
  [[nodiscard]] std::atomic_ref<std::uint32_t> written() noexcept {
    return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(payload.data()));
  }
  void describe(std::size_t payload_bytes, int buffer) noexcept {
    payload_info = static_cast<std::uint32_t>(payload_bytes << 8U) | static_cast<std::uint8_t>(buffer + 1);
  }

  std::atomic<std::uint32_t> stamp;  ///< The frame's index + 1.
  std::uint32_t payload_info;
  std::array<std::byte, header_bytes> header;
  std::array<std::byte, 72> payload;
};
static_assert(sizeof(Slot) == 2 * cache_line);

/// The stamp of a frame whose payload is still being written.
constexpr std::uint32_t preview_stamp(std::uint64_t index) noexcept {
  return static_cast<std::uint32_t>(index + 1) ^ (1U << 31U);
}

/// What the reader has given back.
struct alignas(2 * cache_line) Released {
  std::atomic<std::uint64_t> frames;
  std::atomic<std::uint64_t> bytes;
};

/// Where the parts of a ring lie. Both counts are powers of two.
class RingLayout {
 public:
  RingLayout(std::size_t slots, std::size_t bytes) noexcept : slots_(slots), bytes_(bytes) {}

  [[nodiscard]] std::size_t slots() const noexcept { return slots_; }
  [[nodiscard]] std::size_t bytes() const noexcept { return bytes_; }
  [[nodiscard]] std::size_t footprint() const noexcept { return bytes_ + slots_ * sizeof(Slot) + sizeof(Released); }

  [[nodiscard]] std::byte* payload(std::byte* ring, std::uint64_t position) const noexcept {
    return ring + (position & (bytes_ - 1));
  }
  [[nodiscard]] Slot& slot(std::byte* ring, std::uint64_t index) const noexcept {
    return reinterpret_cast<Slot*>(ring + bytes_)[index & (slots_ - 1)];
  }
  [[nodiscard]] Released& released(std::byte* ring) const noexcept {
    return *reinterpret_cast<Released*>(ring + bytes_ + slots_ * sizeof(Slot));
  }

  static constexpr bool is_inline(std::size_t bytes) noexcept { return bytes <= sizeof Slot::payload; }

  /// Where a payload starts if the last one ended at `end`. A payload never wraps.
  [[nodiscard]] std::uint64_t place(std::uint64_t end, std::size_t bytes) const noexcept {
    const std::size_t left = bytes_ - (end & (bytes_ - 1));
    return bytes <= left ? end : end + left;
  }

 private:
  std::size_t slots_;
  std::size_t bytes_;
};

class RingWriter {
 public:
  RingWriter(std::byte* ring, RingLayout layout) noexcept : ring_(ring), layout_(layout) {}

  Reservation reserve(std::size_t bytes) noexcept {
    if (next_ == usable_slots_ && !find_slots()) [[unlikely]] {
      return {};
    }
    Slot& slot = layout_.slot(ring_, next_);
    if (RingLayout::is_inline(bytes)) return {.header = slot.header.data(), .payload = slot.payload.data()};
    const std::uint64_t start = layout_.place(end_, bytes);
    if (start + bytes - freed_bytes_ > layout_.bytes()) {
      freed_bytes_ = layout_.released(ring_).bytes.load(std::memory_order_acquire);
      if (start + bytes - freed_bytes_ > layout_.bytes()) return {};
    }
    return {.header = slot.header.data(), .payload = layout_.payload(ring_, start)};
  }

  /// As `Channel::show_part`, for a payload in a bounce buffer.
  void show_part(std::size_t bytes, int buffer_id, std::size_t written) noexcept {
    Slot& slot = layout_.slot(ring_, next_);
    slot.written().store(static_cast<std::uint32_t>(written), std::memory_order_release);
    if (std::exchange(has_shown_part_, true)) return;
    slot.describe(bytes, buffer_id);
    slot.stamp.store(preview_stamp(next_), std::memory_order_release);
  }

  /// Adds the frame that was last reserved. A frame whose payload is in a bounce buffer must have reserved 0 bytes.
  void commit(std::size_t bytes, int buffer_id) noexcept {
    TUTTI_ASSERT(next_ < usable_slots_);
    Slot& slot = layout_.slot(ring_, next_);
    if (!std::exchange(has_shown_part_, false)) slot.describe(bytes, buffer_id);
    // The reader stops at the first frame without a stamp, so that one stamp publishes all that follow it.
    if (next_ != published_) slot.stamp.store(static_cast<std::uint32_t>(next_ + 1), std::memory_order_release);
    ++next_;
    // A short frame is usually followed by another like it, whose lines the reader last had. Prefetching them now
    // takes that miss off the next call. The very next slot is left alone, as the reader may be watching it.
    prefetch_write(&layout_.slot(ring_, next_ + 2));
    if (!RingLayout::is_inline(bytes) && buffer_id == no_buffer) take_bytes(bytes);
  }

  /// Shows the reader every committed frame, and returns whether any was new.
  bool publish() noexcept {
    if (published_ == next_) return false;
    layout_.slot(ring_, published_).stamp.store(static_cast<std::uint32_t>(published_ + 1), std::memory_order_release);
    published_ = next_;
    return true;
  }

 private:
  static constexpr std::size_t max_prefetched_bytes = 2048;

  /// Reads what the reader has released, and returns whether a slot is free.
  [[gnu::noinline]] bool find_slots() noexcept {
    if (next_ == 0) populate(ring_ + layout_.bytes(), layout_.slots() * sizeof(Slot));
    usable_slots_ = layout_.released(ring_).frames.load(std::memory_order_acquire) + layout_.slots();
    return next_ != usable_slots_;
  }

  [[gnu::noinline]] void take_bytes(std::size_t bytes) noexcept {
    if (end_ == 0) populate(ring_, layout_.bytes());
    end_ = round_up(layout_.place(end_, bytes) + bytes, cache_line);
    if (bytes > max_prefetched_bytes) return;
    for (std::size_t at = 0; at < bytes; at += cache_line) prefetch_write(layout_.payload(ring_, end_ + bytes + at));
  }

  std::byte* ring_;
  RingLayout layout_;
  std::uint64_t next_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t end_ = 0;
  // These two are from `Released` as last seen: its line is read only when room seems short.
  std::uint64_t usable_slots_ = 0;
  std::uint64_t freed_bytes_ = 0;
  bool has_shown_part_ = false;
};

class RingReader {
 public:
  RingReader(std::byte* ring, RingLayout layout) noexcept : ring_(ring), layout_(layout) {}

  void prefetch() const noexcept { prefetch_read(&layout_.slot(ring_, next_)); }

  /// Sets `frame` to the next frame, if any. For a frame with a `buffer_id`, the caller must still set `payload`.
  bool receive(Frame& frame) noexcept {
    const Slot& slot = layout_.slot(ring_, next_);
    if (slot.stamp.load(std::memory_order_acquire) != static_cast<std::uint32_t>(next_ + 1)) return false;
    frame.header = slot.header.data();
    frame.index = next_++;
    frame.buffer_id = slot.buffer_id();
    frame.bytes = static_cast<std::uint32_t>(slot.bytes());
    if (RingLayout::is_inline(slot.bytes()) || frame.buffer_id != no_buffer) {
      frame.payload = slot.payload.data();
    } else {
      const std::uint64_t start = layout_.place(end_, slot.bytes());
      frame.payload = layout_.payload(ring_, start);
      end_ = round_up(start + slot.bytes(), cache_line);
    }
    return true;
  }

  /// As `Channel::preview`. The caller must still set `payload`.
  std::size_t preview(Frame& frame) const noexcept {
    Slot& slot = layout_.slot(ring_, next_);
    if (slot.stamp.load(std::memory_order_acquire) != preview_stamp(next_)) return 0;
    frame.header = slot.header.data();
    frame.buffer_id = slot.buffer_id();
    frame.bytes = static_cast<std::uint32_t>(slot.bytes());
    return slot.written().load(std::memory_order_acquire);
  }

  /// Gives back every frame before `index`, and returns whether the writer was told. The writer is told an eighth of
  /// the ring at a time, to spare the shared line.
  bool release(std::uint64_t index) noexcept {
    TUTTI_ASSERT(held_ <= index && index <= next_);
    if (index == next_) {
      held_start_ = end_;
    } else {
      for (; held_ != index; ++held_) {
        const Slot& slot = layout_.slot(ring_, held_);
        const std::size_t bytes = slot.bytes();
        if (RingLayout::is_inline(bytes) || slot.buffer_id() != no_buffer) continue;
        held_start_ = round_up(layout_.place(held_start_, bytes) + bytes, cache_line);
      }
    }
    held_ = index;
    if (held_ - told_frames_ < layout_.slots() / 8 && held_start_ - told_bytes_ < layout_.bytes() / 8) return false;
    layout_.released(ring_).frames.store(told_frames_ = held_, std::memory_order_release);
    layout_.released(ring_).bytes.store(told_bytes_ = held_start_, std::memory_order_release);
    return true;
  }

  /// Whether over five eighths of the ring are held. That much, with an eighth that the writer has not been told of,
  /// still leaves a quarter, which fits the largest frame after a wrap.
  [[nodiscard]] bool is_above_high_water() const noexcept {
    return next_ - held_ > layout_.slots() / 8 * 5 || end_ - held_start_ > layout_.bytes() / 8 * 5;
  }

 private:
  std::byte* ring_;
  RingLayout layout_;
  std::uint64_t next_ = 0;
  std::uint64_t end_ = 0;
  std::uint64_t held_ = 0;
  std::uint64_t held_start_ = 0;
  std::uint64_t told_frames_ = 0;
  std::uint64_t told_bytes_ = 0;
};

}  // namespace tutti::transport::shm
