#pragma once

#include <algorithm>
#include <cstdint>

#include "async/time_slice.hpp"
#include "base/descriptor.hpp"

namespace tutti::runtime {

/// What a simulator puts in place of the system's clock, and of sleeping on it.
class SimulatedTime {
 public:
  [[nodiscard]] virtual Instant now() const noexcept = 0;
  /// Takes the place of `poll_until`.
  virtual void sleep(std::span<pollfd> watched, Instant until) noexcept = 0;

 protected:
  ~SimulatedTime() = default;
};

/// A world's clock: the system's, or a simulator's.
class TimeSource {
 public:
  /// A reading that is cheap enough to take for every call, and means something only to a `Scale`.
  using Tick = std::uint64_t;

  explicit TimeSource(SimulatedTime* simulated = nullptr) noexcept
      : simulated_(simulated), first_instant_(now()), first_tick_(tick()) {}

  [[nodiscard]] Instant now() const noexcept { return simulated_ == nullptr ? Clock::now() : simulated_->now(); }
  [[nodiscard]] Instant start_of(Duration wait) const noexcept {
    return simulated_ == nullptr ? tutti::start_of(wait) : simulated_->now();
  }

  /// Whether `start_of` is from the coarse clock.
  [[nodiscard]] bool is_coarse(Duration wait) const noexcept { return simulated_ == nullptr && wait >= long_wait; }

  /// Simulated time stands still while a thread works, so no slice of it runs out.
  [[nodiscard]] bool is_slice_over() const noexcept { return simulated_ == nullptr && time_slice::is_over(); }

  /// Blocks until one of `watched` has an event, or until `until`.
  void sleep(std::span<pollfd> watched, Instant until) const noexcept {
    simulated_ == nullptr ? void(poll_until(watched, until)) : simulated_->sleep(watched, until);
  }

  [[nodiscard]] Tick tick() const noexcept {
#ifdef __x86_64__
    if (simulated_ == nullptr) return __builtin_ia32_rdtsc();
#endif
    return now().time_since_epoch().count();
  }

  /// Whether as much as `time` may lie between two ticks. No clock ticks less often than every 4 ns.
  static bool may_span(Tick start, Tick end, Duration time) noexcept {
    return end - start >= static_cast<Tick>(time.count()) / 4;
  }

  /// How long ago ticks were taken, counted from when this was made.
  class Scale {
   public:
    explicit Scale(const TimeSource& source) noexcept
        : tick_(source.tick()),
          nanoseconds_per_tick_(static_cast<double>((source.now() - source.first_instant_).count()) /
                                static_cast<double>(std::max<Tick>(tick_ - source.first_tick_, 1))) {}

    [[nodiscard]] Duration age_of(Tick tick) const noexcept {
      return Duration(
          tick < tick_ ? static_cast<Duration::rep>(static_cast<double>(tick_ - tick) * nanoseconds_per_tick_) : 0);
    }

   private:
    Tick tick_;
    double nanoseconds_per_tick_;
  };

  /// Turns ticks into time cheaply, and with no floating point. It measures their rate again whenever the source's age
  /// has doubled.
  class Rate {
   public:
    explicit Rate(const TimeSource& source) noexcept : source_(source) {}

    /// `end` is recent, and not before `start`.
    [[nodiscard]] Duration between(Tick start, Tick end) noexcept {
      if (end >= measure_at_) [[unlikely]] {
        measure();
      }
      return Duration(static_cast<Duration::rep>((Wide{end - start} * nanoseconds_per_tick_) >> fraction_bits));
    }

   private:
    __extension__ using Wide = unsigned __int128;
    static constexpr int fraction_bits = 32;

    [[gnu::noinline]] void measure() noexcept {
      const Tick age = std::max(source_.tick(), source_.first_tick_) - source_.first_tick_;
      if (age == 0) return;
      const auto nanoseconds = static_cast<Wide>((source_.now() - source_.first_instant_).count());
      nanoseconds_per_tick_ = static_cast<std::uint64_t>((nanoseconds << fraction_bits) / age);
      measure_at_ = source_.first_tick_ + (2 * age);
    }

    const TimeSource& source_;
    std::uint64_t nanoseconds_per_tick_ = 0;
    Tick measure_at_ = 0;
  };

 private:
  SimulatedTime* simulated_;
  Instant first_instant_;
  Tick first_tick_;
};

}  // namespace tutti::runtime
