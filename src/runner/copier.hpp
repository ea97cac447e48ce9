#pragma once

#include "operation/operation.hpp"
#include "transport/shm/arena.hpp"

namespace tutti::runtime {

/// A runner whose operations may have copies made.
class CopyingRunner : public Runner {
 public:
  virtual void on_copied(Operation& operation) = 0;
};

/// Makes the local copies that calls need, a slice in each progress pass, so that a long one does not hold up the loop.
/// It needs the scheduler's lock.
class Copier {
 public:
  Copier(Scheduler& scheduler, transport::shm::Arena& arena) noexcept : scheduler_(scheduler), arena_(arena) {}

  /// Replaces the operation's input with a copy. Unless it returns true, it calls `CopyingRunner::on_copied` later.
  bool separate_input(Operation& operation);
  /// Takes a failed operation's output away from the peers that have mapped it, and calls `CopyingRunner::on_copied`
  /// later. No failure is published meanwhile, since a write to the tensor could be lost.
  void unshare_output(Operation& operation) noexcept;

  [[nodiscard]] bool empty() const noexcept { return operations_.empty(); }
  /// Makes one slice of the oldest copy, and returns whether there was one.
  bool run();

 private:
  /// Each makes one slice, and returns whether that was the last.
  static bool copy_slice(Operation& operation) noexcept;
  bool unshare_slice(const Operation& operation) noexcept;

  Scheduler& scheduler_;
  transport::shm::Arena& arena_;
  List<Operation, Copying> operations_;  // Of those, the ones whose memory is in use are being unshared.
};

}  // namespace tutti::runtime
