#pragma once

#include <optional>

#include "operation/group_state.hpp"
#include "transport/network.hpp"

namespace tutti::runtime {

/// A socket that has been closed drops its unsent bytes if any more come in. So a world's last group does not close
/// until the system has sent them, or some time has passed.
class Linger {
 public:
  explicit Linger(GroupState& group) noexcept : group_(group) {}

  /// Keeps the wait from going on past `latest`.
  void limit_to(Instant latest) noexcept { latest_ = std::min(latest_, latest); }
  /// Whether the group must go on waiting. If so, the scheduler soon has it expired, to ask again.
  bool must_wait(const transport::Network& network);
  [[nodiscard]] bool is_waiting() const noexcept { return waiting_.has_value(); }

 private:
  GroupState& group_;
  Instant latest_ = never;
  std::optional<PendingWork> waiting_;
};

}  // namespace tutti::runtime
