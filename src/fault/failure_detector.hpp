#pragma once

#include <optional>

#include "operation/group_sink.hpp"

namespace tutti::runtime {

/// Decides when a lost member, or a backend's error, fails a group whose transfers have not noticed it themselves.
class FailureDetector {
 public:
  explicit FailureDetector(GroupSink& group) noexcept : group_(group) {}

  /// As `GroupSink::on_backend_error`.
  void on_backend_error(const Error& error);
  [[nodiscard]] bool has_pending_backend_error() const noexcept { return pending_backend_error_.has_value(); }
  /// A member has died, or become unreachable.
  void on_member_lost(Instant now);
  /// Fails the group if it has lost a member, unless calls are pending that may do without that member.
  /// One that has ended unseen counts, since it may have died or aborted, and no other news will come of it.
  void fail_if_peer_dead();
  void expire(Instant now);

 private:
  void fail_unagreed_calls();

  GroupSink& group_;
  std::optional<Error> pending_backend_error_;
  Instant backend_error_due_ = never;
  Instant agreement_due_ = never;
};

}  // namespace tutti::runtime
