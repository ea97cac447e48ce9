#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::transport::shm {

/// Buffers that go back and forth between two ranks: whoever has consumed one owns it, and sends in it next.
///
/// Reading a line that another core wrote moves the line here, so writing it again is a cache hit. In a ring, every
/// line is taken back from its reader before it is written, which costs a second trip between the cores. One-way
/// traffic leaves all bounce buffers with the receiver, and the sender then uses the ring; none is ever sent back
/// empty.
class BounceBuffers {
 public:
  static constexpr int per_rank = 8;

  /// Each rank starts with the `per_rank` buffers at its own address. Those of the lower rank are numbered first.
  BounceBuffers(std::byte* own, std::byte* peers, bool is_lower, std::size_t bytes_each) noexcept
      : halves_{is_lower ? own : peers, is_lower ? peers : own}, bytes_each_(bytes_each) {
    for (int index = 0; index < per_rank; ++index) give_back((is_lower ? 0 : per_rank) + index);
  }

  [[nodiscard]] bool can_carry(std::size_t bytes) const noexcept { return owned_count_ > 0 && bytes <= bytes_each_; }

  /// The buffer that `take` would give for a payload of `bytes`.
  [[nodiscard]] int next(std::size_t bytes) const noexcept { return owned_[best_for(bytes)]; }
  int take(std::size_t bytes) noexcept {
    const std::size_t best = best_for(bytes);
    const int buffer_id = owned_[best];
    for (std::size_t at = best + 1; at < owned_count_; ++at) owned_[at - 1] = owned_[at];
    --owned_count_;
    return buffer_id;
  }
  void note_arrival(int buffer_id, std::size_t bytes) noexcept {
    last_bytes_[buffer_id] = static_cast<std::uint32_t>(bytes);
  }
  void give_back(int buffer_id) noexcept { owned_[owned_count_++] = static_cast<std::uint8_t>(buffer_id); }

  [[nodiscard]] std::byte* data(int buffer_id) const noexcept {
    return halves_[buffer_id / per_rank] + buffer_id % per_rank * bytes_each_;
  }

 private:
  /// The index in `owned_` of the latest buffer that came with about `bytes`, or else of the one that has waited
  /// longest. Only the lines that came last are in this core, so a short payload would waste a buffer that came full.
  [[nodiscard]] std::size_t best_for(std::size_t bytes) const noexcept {
    std::size_t at = owned_count_ - 1;
    for (; at > 0; --at) {
      const std::size_t warm = last_bytes_[owned_[at]];
      if (std::max(warm, bytes) - std::min(warm, bytes) <= bytes / 8) break;
    }
    return at;
  }

  std::array<std::byte*, 2> halves_;
  std::size_t bytes_each_;
  std::array<std::uint8_t, std::size_t{2} * per_rank> owned_{};
  std::array<std::uint32_t, std::size_t{2} * per_rank> last_bytes_{};
  std::size_t owned_count_ = 0;
};

}  // namespace tutti::transport::shm
