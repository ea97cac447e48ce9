#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace tutti::transport::shm {

/// Buffers that go back and forth between two ranks: whoever has consumed one owns it, and sends in it next.
///
/// Reading a line that another core wrote moves the line here, so writing it again is a cache hit. In a ring, every
/// line is taken back from its reader before it is written, which costs a second trip between the cores. One-way
/// traffic leaves all shuttles with the receiver, and the sender then uses the ring; none is ever sent back empty.
class Shuttles {
 public:
  static constexpr int per_rank = 8;

  /// Each rank starts with the `per_rank` buffers at its own address. Those of the lower rank are numbered first.
  Shuttles(std::byte* own, std::byte* peers, bool is_lower, std::size_t bytes_each) noexcept
      : halves_{is_lower ? own : peers, is_lower ? peers : own}, bytes_each_(bytes_each) {
    for (int index = 0; index < per_rank; ++index) give_back((is_lower ? 0 : per_rank) + index);
  }

  [[nodiscard]] bool can_carry(std::size_t bytes) const noexcept { return owned_count_ > 0 && bytes <= bytes_each_; }

  /// The one that was consumed last, and so is warmest.
  [[nodiscard]] int next() const noexcept { return owned_[owned_count_ - 1]; }
  int take() noexcept { return owned_[--owned_count_]; }
  void give_back(int shuttle) noexcept { owned_[owned_count_++] = static_cast<std::uint8_t>(shuttle); }

  [[nodiscard]] std::byte* data(int shuttle) const noexcept {
    return halves_[shuttle / per_rank] + shuttle % per_rank * bytes_each_;
  }

 private:
  std::array<std::byte*, 2> halves_;
  std::size_t bytes_each_;
  std::array<std::uint8_t, std::size_t{2} * per_rank> owned_{};
  std::size_t owned_count_ = 0;
};

}  // namespace tutti::transport::shm
