#pragma once

#include <tutti/flat_tensors.hpp>

#include "base/list.hpp"

namespace tutti::runtime {

class Operation;

/// Makes the local copies that a call needs, a slice in each turn, so that a long one does not hold up the loop.
/// It needs the engine's lock.
class Copier {
 public:
  /// An operation's copy, of which it has at most one under way. It stops when it is unlinked.
  struct Job : Hook<> {
    enum class Kind : std::uint8_t { separate_input, cut_off_output };

    Operation* operation = nullptr;
    Kind kind = Kind::separate_input;
    std::int64_t copied = 0;  ///< Elements.
    FlatTensors other;        ///< The copy of the input while that is being made, and then the original.
  };

  /// Replaces the operation's input with a copy. Unless it returns true, it calls `Communicator::on_copied` later.
  bool separate_input(Operation& operation);
  /// Takes a failed operation's output away from the peers that have mapped it, and calls `on_copied` later.
  void cut_off_output(Operation& operation) noexcept;

  [[nodiscard]] bool empty() const noexcept { return jobs_.empty(); }
  /// Copies one slice of the oldest job.
  void run();

 private:
  /// These return whether that was the last slice.
  static bool copy_slice(Job& job) noexcept;
  static bool cut_off_slice(const Job& job) noexcept;

  List<Job> jobs_;
};

}  // namespace tutti::runtime
