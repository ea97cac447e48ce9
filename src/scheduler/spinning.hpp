#pragma once

namespace tutti::runtime {

/// How long a poller looks for work before it pauses. A round is about a microsecond of looking at channels, or one
/// yield if ranks outnumber cores.
struct Spinning {
  int channel_polls_per_round = 64;
  /// After this many quiet rounds, a waiter gives the loop back.
  int rounds_before_suspending = 16;
  int rounds_before_sleeping = 48;
  /// Spinning for a slow link gains nothing, and takes the core from a caller that computes meanwhile.
  int rounds_before_sleeping_mid_frame = 8;
};

}  // namespace tutti::runtime
