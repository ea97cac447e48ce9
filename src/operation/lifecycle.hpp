#pragma once

#include <cstdint>
#include <memory>

#include "async/failure.hpp"
#include "base/recycling.hpp"

namespace tutti::runtime {

/// The life of a group on one rank, as a state machine. It sends nothing and reads no clock.
///
///     open ----- fail ----> failed ---- begin_shrinking ----> shrinking
///       |                     |                                   |
///     begin_closing         begin_closing                     begin_closing
///       v                     v                                   |
///     closing -- fail ----> closing_after_failure <---------------+
///       |                     |
///       +-- finish_closing ---+----> closed
///
/// Any other event leaves the state as it is.
class Lifecycle {
 public:
  enum class State : std::uint8_t {
    open,                   ///< The group takes calls.
    failed,                 ///< Every call fails with the first failure.
    shrinking,              ///< The group has failed, and this rank has told its peers that it is voting.
    closing,                ///< New calls are refused, and pending ones go on.
    closing_after_failure,  ///< Pending calls end as soon as their memory is safe.
    closed,
  };

  Lifecycle() { unreported_.reserve(1); }

  [[nodiscard]] State state() const noexcept { return state_; }
  [[nodiscard]] bool is_open() const noexcept { return state_ == State::open; }
  [[nodiscard]] bool can_fail() const noexcept { return state_ == State::open || state_ == State::closing; }
  /// Whether `begin_closing` has been called, even if the group has closed since.
  [[nodiscard]] bool is_closing() const noexcept { return state_ >= State::closing; }
  [[nodiscard]] bool is_closed() const noexcept { return state_ == State::closed; }
  /// Whether `Group::ended` has finished.
  [[nodiscard]] bool has_ended() const noexcept { return state_ != State::open || has_shrinking_peer_; }
  /// The first failure. Null if there has been none.
  [[nodiscard]] const std::shared_ptr<Failure>& failure() const noexcept { return failure_; }

  void fail(std::shared_ptr<Failure> failure) noexcept;
  void begin_shrinking() noexcept;
  void begin_closing() noexcept;
  void finish_closing() noexcept;
  /// Another member is shrinking the group. Calls that do not need that member go on.
  void on_peer_shrinking() noexcept { has_shrinking_peer_ = true; }

  /// Remembers that a call has failed with `failure`, so that `close` can throw it. It needs no memory.
  void note_failed_call(const std::shared_ptr<Failure>& failure) noexcept;
  /// The oldest such failure that the user has not been told of. Null if there is none.
  [[nodiscard]] std::shared_ptr<Failure> first_unreported() const noexcept;

 private:
  State state_ = State::open;
  bool has_shrinking_peer_ = false;
  std::shared_ptr<Failure> failure_;
  RecycledVector<std::shared_ptr<Failure>> unreported_;
};

}  // namespace tutti::runtime
