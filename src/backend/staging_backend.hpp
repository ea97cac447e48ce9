#pragma once

#include <tutti/backend.hpp>

namespace tutti {

/// A polled backend whose library cannot be stopped, and so is given copies of the caller's memory. Shared memory needs
/// none: the library can have a second mapping of it, from which the caller's is cut off if the launch fails.
class StagingBackend : public PolledBackend {
 public:
  /// Whether `call` could be launched on such a mapping of its one tensor. The ranks need not all do so.
  static bool can_use_alias(const Collective& call) noexcept {
    const bool has_one_tensor = call.is_in_place || call.output.count() == 0 || call.input.count() == 0;
    return has_one_tensor &&
           (call.kind == CallKind::all_reduce || call.kind == CallKind::reduce || call.kind == CallKind::broadcast);
  }

  /// As `launch`. The memory of `call` may be used for as long as a copy of its tensors is kept.
  virtual void launch_on_alias(const Collective& call, Done done) = 0;
};

}  // namespace tutti
