#pragma once

#include <algorithm>
#include <cstdint>

#include "bootstrap/job.hpp"

namespace tutti::control {

/// How long one peer has been unheard, and what has been done about it. It reads no clock.
class Silence {
 public:
  enum class Stage : std::uint8_t {
    heard,
    suspected,  ///< It has missed three heartbeats.
    logged,     ///< It has been unheard for 10 s.
    timed_out,  ///< It has been unheard for `silence_timeout`.
  };

  Silence(const bootstrap::Liveness& settings, Instant now) noexcept : settings_(settings), since_(now) {}

  [[nodiscard]] Stage stage() const noexcept { return stage_; }
  [[nodiscard]] Duration length(Instant now) const noexcept { return now - since_; }

  void end(Instant now) noexcept {
    since_ = now;
    stage_ = Stage::heard;
  }
  /// Starts the count again, since this rank was not running and so may have been suspended along with the peer.
  void excuse(Instant now) noexcept { since_ = now; }

  /// When the next stage is due.
  [[nodiscard]] Instant due() const noexcept {
    const Duration suspicious = 3 * settings_.heartbeat_interval;
    const Duration timeout = settings_.silence_timeout;
    switch (stage_) {
      case Stage::heard: return since_ + suspicious;
      case Stage::suspected: return since_ + std::clamp<Duration>(std::chrono::seconds(10), suspicious, timeout);
      case Stage::logged: return after(since_, timeout);
      default: return never;
    }
  }
  /// Moves to the next stage if that is due.
  bool advance(Instant now) noexcept {
    if (now < due()) return false;
    stage_ = static_cast<Stage>(static_cast<int>(stage_) + 1);
    return true;
  }

 private:
  const bootstrap::Liveness& settings_;
  Instant since_;
  Stage stage_ = Stage::heard;
};

}  // namespace tutti::control
