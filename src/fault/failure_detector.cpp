#include "fault/failure_detector.hpp"

#include <fmt/format.h>

#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// A sparse call may never talk to a rank that has died, so it is given this long to show that it has no need to.
constexpr Duration wait_for_agreement = std::chrono::milliseconds(50);

/// A backend may feel a peer's failure before the message that explains it arrives. This is how long that gets.
constexpr Duration wait_for_a_cause = std::chrono::milliseconds(250);

}  // namespace

void FailureDetector::on_backend_error(const Error& error) {
  const int rank = group_.members.rank;
  const Instant now = group_.scheduler.time().now();
  // The group's watchdog is about to fail a call that is overdue, and will say whom it waited for.
  bool is_overdue = false;
  if (error.code() == errc::timeout) {
    for (const Operation& operation : group_.pending) is_overdue |= operation.deadline <= now;
  }
  const bool may_have_cause = error.code() == errc::peer_lost || is_overdue;
  Error named = in_context(fmt::format("on rank {}", rank), error,
                           error.ranks().empty() && !may_have_cause ? std::vector{rank} : error.ranks());
  if (!may_have_cause) return group_.fail(named);
  if (pending_backend_error_) return;
  const bool is_own_unless_explained = named.ranks() == std::vector{rank};
  if (is_own_unless_explained) named = Error(errc::aborted, named.message(), named.ranks());
  pending_backend_error_ = named;
  Duration wait = wait_for_a_cause;
  if (is_own_unless_explained) wait /= 2;  // So that peers who feel this fault hear of it within their own wait.
  if (is_overdue) wait *= 2;
  backend_error_due_ = now + wait;
  group_.keep_time();
  group_.scheduler.watch_deadline(backend_error_due_);
}

void FailureDetector::on_member_lost(Instant now) {
  if (!group_.members.topology) return;
  agreement_due_ = std::min(agreement_due_, now + wait_for_agreement);
  group_.scheduler.watch_deadline(agreement_due_);
}

void FailureDetector::fail_if_peer_dead() {
  const native::GroupView& members = group_.members;
  if (!group_.pending.empty()) return;
  if (!members.dead.empty()) return group_.fail(native::lost_peers(members, members.dead));
  for (const int member : members.ended) {
    if (members.states[member] == MemberState::ended) return group_.fail(native::lost_peers(members, {member}));
  }
}

void FailureDetector::expire(Instant now) {
  if (pending_backend_error_ && !group_.failure()) {
    now < backend_error_due_ ? group_.scheduler.watch_deadline(backend_error_due_)
                             : group_.fail(*pending_backend_error_);
  }
  now < agreement_due_ ? group_.scheduler.watch_deadline(agreement_due_) : fail_unagreed_calls();
}

void FailureDetector::fail_unagreed_calls() {
  agreement_due_ = never;
  for (const Operation& operation : group_.pending) {
    if (operation.transfer == nullptr || !operation.transfer->is_sparse || operation.is_agreed()) continue;
    return group_.fail(native::lost_peers(group_.members, group_.members.dead));
  }
}

}  // namespace tutti::runtime
