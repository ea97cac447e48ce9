#pragma once

#include "native/transfer.hpp"

namespace tutti::native {

/// A rank's transfers by id, with the queues of those that can advance and those that have an event for their owner.
class TransferTable {
 public:
  /// An unused transfer, which keeps the memory and the schedule of its last call.
  Transfer& take() { return pool_.take(); }
  void give_back(Transfer& transfer) noexcept { pool_.give_back(transfer); }
  /// Every transfer, by id. One that has not been started, or has been released, has no group.
  [[nodiscard]] std::span<const std::unique_ptr<Transfer>> all() const noexcept { return pool_.all(); }

  /// Queues `transfer` to advance, unless it has an event that its owner has yet to act on.
  void wake(Transfer& transfer) noexcept {
    if (transfer.event == Transfer::Event::none) runnable_.push_back(transfer);
  }
  [[nodiscard]] bool has_runnable() const noexcept { return !runnable_.empty(); }
  Transfer& pop_runnable() noexcept { return runnable_.pop_front(); }

  /// Queues `event` for the owner of `transfer`.
  void report(Transfer& transfer, Transfer::Event event) noexcept {
    transfer.event = event;
    events_.push_back(transfer);
  }
  /// Reports that `transfer` has failed, unless it has failed its group already.
  void fail(Transfer& transfer, const Error& error, Transfer::Event event = Transfer::Event::group_failed) {
    if (transfer.event >= Transfer::Event::group_failed) return;
    transfer.error = error;
    transfer.group().is_broken |= event >= Transfer::Event::group_failed;
    report(transfer, event);
  }
  [[nodiscard]] bool has_events() const noexcept { return !events_.empty(); }
  Transfer& pop_event() noexcept { return events_.pop_front(); }

 private:
  Pool<Transfer> pool_;
  List<Transfer, Queued> runnable_;
  List<Transfer, Queued> events_;
};

}  // namespace tutti::native
