#pragma once

#include <deque>

#include "runner/internal_calls.hpp"

namespace tutti::runtime {

/// Learns that the kernels which fed a call ended without being stopped. A kernel that is stopped still tells its peers
/// to go on, so theirs can end normally over garbage.
///
/// A receive gets a word from its sender. For collectives, the ranks find the least of their counts of those that have
/// ended, and so one round confirms any number of them. All get the same result, and a rank joins the next round once
/// it has ended one more, so that no round is left waiting at the end.
class Confirmer {
 public:
  using Callback = std::function<void(Operation&)>;

  Confirmer(GroupSink& group, native::Protocol& protocol, Callback on_confirmed) noexcept
      : calls_(group, protocol, InternalTag::gpu_confirmation), on_confirmed_(std::move(on_confirmed)) {}

  /// A receive has been made.
  void expect(Operation& receive);
  /// These calls' kernels have ended here, without being stopped.
  void on_sent(Operation& send);
  void on_collectives_ended(const std::vector<Operation*>& collectives);

  /// Forgets every call. The group must be stopping.
  void cancel_all();

 private:
  void start_round();
  void end_round(std::uint64_t ended_everywhere);

  InternalCalls calls_;
  const Callback on_confirmed_;
  std::deque<Operation*> unconfirmed_;
  std::uint64_t confirmed_ = 0;
  bool is_in_round_ = false;
};

}  // namespace tutti::runtime
