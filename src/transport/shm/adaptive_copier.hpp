#pragma once

#include <algorithm>
#include <utility>

#include "base/clock.hpp"
#include "kernels/copy.hpp"
#include "kernels/float_mode.hpp"

namespace tutti::transport::shm {

/// Writes chunks to lines that their reader still holds, in whichever of two ways has lately been faster.
///
/// Between cores that share a cache, ordinary stores are twice as fast as going through memory, and between others they
/// are half as fast. Which it is must be measured: a virtual machine is not told, and its cores move.
class AdaptiveCopier {
 public:
  void write(const std::byte* source, std::byte* sink, std::size_t bytes) noexcept {
    const kernels::DefaultFloatMode mode;  // The costs are inexact, which the caller may trap.
    const bool is_trial = ++writes_ % writes_per_trial == 0;
    const bool is_cached = (cached_.cost() <= uncached_handicap * uncached_.cost()) != is_trial;
    const Instant start = Clock::now();
    kernels::copy(source, sink, bytes, is_cached ? kernels::Locality::remote : kernels::Locality::non_temporal);
    (is_cached ? cached_ : uncached_).record(seconds_in(Clock::now() - start) / static_cast<double>(bytes));
  }

 private:
  /// The cost of one way of copying: the lesser of its last two samples, so that an interrupt decides nothing.
  class Samples {
   public:
    [[nodiscard]] double cost() const noexcept { return std::min(last_, before_); }
    void record(double seconds_per_byte) noexcept { before_ = std::exchange(last_, seconds_per_byte); }

   private:
    double last_ = 0;
    double before_ = 0;
  };

  /// The reader of a chunk that went through memory takes this much longer than its writer.
  static constexpr double uncached_handicap = 1.6;
  /// How often the slower way is tried. A prime, so that a trial is not always at the same place in a tensor.
  static constexpr unsigned writes_per_trial = 31;

  Samples cached_;
  Samples uncached_;
  unsigned writes_ = 0;
};

}  // namespace tutti::transport::shm
