#pragma once

#include <atomic>
#include <bit>

#include "transport/shm/mapping.hpp"

namespace tutti::transport::shm {

/// A bit for each rank of a host, in the first page of a rank's memory file. A sender sets its bit after publishing
/// frames, so that a receiver with many peers need not poll every ring.
class ReadyFlags {
 public:
  explicit ReadyFlags(const Mapping& inbound) noexcept
      : words_(reinterpret_cast<std::atomic<std::uint64_t>*>(inbound.data() + offset)) {}

  void set(std::size_t sender) const noexcept {
    words_[sender / word_bits].fetch_or(std::uint64_t{1} << (sender % word_bits));
  }

  /// Clears the bits of a host of `ranks`, and calls `visit` for each that was set.
  void take(std::size_t ranks, const auto& visit) const {
    for (std::size_t first = 0; first < ranks; first += word_bits) {
      std::atomic<std::uint64_t>& word = words_[first / word_bits];
      if (word.load(std::memory_order_relaxed) == 0) continue;
      for (std::uint64_t bits = word.exchange(0); bits != 0; bits &= bits - 1) {
        if (const std::size_t sender = first + std::countr_zero(bits); sender < ranks) visit(sender);
      }
    }
  }

 private:
  /// Clear of the sleep flag's cache line. The rest of a page has room for the largest world.
  static constexpr std::size_t offset = 128;
  static constexpr std::size_t word_bits = 64;

  std::atomic<std::uint64_t>* words_;
};

}  // namespace tutti::transport::shm
