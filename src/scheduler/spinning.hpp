#pragma once

#include <algorithm>

#include "base/clock.hpp"

namespace tutti::runtime {

/// How long a poller looks for work before it pauses. A round is about a microsecond of looking at channels, or one
/// yield if ranks outnumber cores.
struct Spinning {
  /// For a rank that has its cores to itself. Waking takes some microseconds, which matters little after a longer wait.
  static constexpr Spinning adaptive() noexcept { return {.extension = std::chrono::microseconds(250)}; }

  /// For a user who has said how long to poll.
  static constexpr Spinning fixed(Duration length) noexcept {
    constexpr Duration round = std::chrono::microseconds(1);
    const auto rounds = static_cast<int>(std::min<Duration::rep>(length / round, Spinning().rounds_before_suspending));
    return {.rounds_before_suspending = rounds,
            .rounds_before_sleeping = rounds,
            .rounds_before_sleeping_mid_frame = 0,
            .extension = length - (rounds * round),
            .is_fixed = true};
  }

  int channel_polls_per_round = 64;
  /// After this many quiet rounds, a waiter gives the loop back.
  int rounds_before_suspending = 16;
  int rounds_before_sleeping = 48;
  /// Spinning for a slow link gains nothing, and takes the core from a caller that computes meanwhile. 0 for no limit.
  int rounds_before_sleeping_mid_frame = 8;
  /// How much longer a poller may go on after `rounds_before_sleeping`. See `SpinExtension`.
  Duration extension{};
  /// Whether every wait is extended, whatever the waits before it were like.
  bool is_fixed = false;
  /// For a progress thread: how long it stays on a timer after a short call. Further short calls do not wake it then,
  /// since their callers most often finish them sooner than it could wake.
  Duration standby{};
  /// Whether the world's driver rests while a thread is in `wait()`. Two threads would only take turns at the work.
  bool rests_for_waiters = false;
};

/// Decides whether a poller that has made its rounds goes on polling. It does while recent waits have ended within the
/// extension, whether or not they were slept through.
class SpinExtension {
 public:
  explicit constexpr SpinExtension(const Spinning& spinning) noexcept
      : length_(spinning.extension), is_fixed_(spinning.is_fixed) {}

  /// Stops extending waits, unless the user has asked for that.
  constexpr void back_off() noexcept {
    if (!is_fixed_) length_ = {};
  }

  /// Whether to go on polling. The first call for a wait starts its extension.
  constexpr bool should_poll(Instant now) noexcept {
    if (end_ == not_started) end_ = after(now, length_);
    return now < end_ && (is_fixed_ || score_ >= score_to_poll);
  }

  [[nodiscard]] constexpr bool has_started() const noexcept { return end_ != not_started; }

  /// Ends a wait whose extension has started.
  constexpr void end_wait(Instant now) noexcept {
    score_ = now < end_ ? std::min(score_ + 1, most_score) : score_ / 2;
    end_ = not_started;
  }

 private:
  static constexpr Instant not_started = Instant::min();
  // Three short waits in a row start the polling. One long wait among many short ones does not stop it, and two do.
  static constexpr int score_to_poll = 3;
  static constexpr int most_score = 6;

  Duration length_;
  bool is_fixed_;
  int score_ = 0;
  Instant end_ = not_started;
};

}  // namespace tutti::runtime
