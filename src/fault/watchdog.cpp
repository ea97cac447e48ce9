#include "fault/watchdog.hpp"

#include <fmt/format.h>

namespace tutti::runtime {
namespace {

/// How long a rank has to reply. The request goes out this long before a deadline, unless the timeout is short.
constexpr Duration time_to_reply = std::chrono::milliseconds(250);

Instant when_to_ask(const Operation& operation) noexcept {
  if (operation.seen_progress != 0) return operation.deadline - time_to_reply;
  return operation.deadline - std::min(time_to_reply, operation.timeout.value_or(Duration()) / 2);
}

}  // namespace

void Watchdog::set_stall_hook(std::shared_ptr<StallHook> hook) noexcept {
  group_.scheduler.destroy_after_unlock(std::move(stall_hook_));
  stall_hook_ = std::move(hook);
}

Instant Watchdog::start_of(Duration timeout, TimeSource::Tick now) const noexcept {
  return stall_hook_ ? group_.scheduler.time().now() : group_.scheduler.start_of(timeout, now);
}

Instant Watchdog::watch(Operation& operation, Duration timeout, Instant start) const noexcept {
  operation.deadline = std::min(after(start, timeout), group_.scope_time.deadline);
  operation.timeout = ends_with_scope(operation) ? group_.scope_time.timeout : timeout;
  if (stall_hook_ && operation.stalls_at == never) {
    const Duration left = std::clamp(group_.scope_time.deadline - start, Duration::zero(), timeout);
    const Duration delay = stall_hook_->delay.value_or(left);
    operation.stalls_at = after(start, delay < left ? delay : left / 2);
  }
  return std::min(operation.stalls_at, when_to_ask(operation));
}

/// A receive whose message has begun to come cannot fail alone, and would lose it. So one that is due gets more time
/// for as long as it moves. Returns whether it got any.
bool Watchdog::extend_if_moving(Operation& operation, Instant now) const noexcept {
  const std::optional<std::uint64_t> progress = operation.runner->receive_progress(operation);
  if (!progress || group_.lifecycle.is_closing() || ends_with_scope(operation) ||
      std::exchange(operation.seen_progress, *progress | 1U) == (*progress | 1U)) {
    return false;
  }
  operation.deadline = std::min(std::max(operation.deadline, now + time_to_reply), group_.scope_time.deadline);
  return true;
}

/// The groups are then expired again, since another call may have been waiting for the query to end.
void Watchdog::end_queries_about(const Operation& operation) noexcept {
  if (stall_query_.subject == &operation) stall_query_ = {};
  if (failure_query_.subject == &operation) failure_query_ = {};
  group_.scheduler.watch_deadline(Instant::min());
}

Watchdog::StatusQuery Watchdog::ask(Operation& subject, Instant ends) {
  const Membership& members = group_.members;
  StatusQuery query{.subject = &subject, .request = {}, .ends = ends, .replies = {}, .awaited = {}};
  if (members.states.empty()) return query;
  query.request = StatusRequest::about(subject, group_, ++last_id_);
  query.replies.resize(members.size());
  const bool is_message = is_point_to_point(subject.call.signature.kind);
  const int peer = subject.transfer != nullptr && is_message ? subject.transfer->links.front().rank : -1;
  std::vector<int> asked;
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank != members.rank && !members.has_left(rank) && (!is_message || rank == peer)) asked.push_back(rank);
  }
  messenger_.send(members, asked, begin_message(ControlMessage::status_request, members.context).value(query.request));
  query.awaited.insert(asked.begin(), asked.end());
  forget_old_replies(group_.scheduler.time().now());
  // A newer reply is still waited for, since one of these may have lain unread while this rank computed.
  for (const auto& [rank, reply, heard_at] : shared_replies_) {
    if (reply.request.has_subject_of(query.request) && query.awaited.contains(rank)) query.replies[rank] = reply;
  }
  return query;
}

/// Returns whether `reply` was the last that `query` lacked.
bool Watchdog::take_reply(StatusQuery& query, int rank, const StatusReply& reply) const {
  const bool answers =
      messenger_.is_relayed() ? reply.request.has_subject_of(query.request) : reply.request.id == query.request.id;
  if (query.subject == nullptr || !answers) return false;
  const bool was_awaited = query.awaited.erase(rank) > 0;
  if (was_awaited || query.replies[rank]) query.replies[rank] = reply;
  return was_awaited && query.awaited.empty();
}

void Watchdog::forget_old_replies(Instant now) noexcept {
  while (!shared_replies_.empty() && shared_replies_.front().heard_at + (2 * shared_reply_interval) < now) {
    shared_replies_.pop_front();
  }
}

Findings Watchdog::findings_of(const StatusQuery& query) const {
  return {.replies = query.replies,
          .silence_of = [this](int rank) { return messenger_.silence_of(group_.members, rank); }};
}

void Watchdog::expire(Instant now) {
  std::vector<Operation*> unmatched;
  Operation* urgent = nullptr;
  Operation* stalled = nullptr;
  for (Operation& operation : group_.pending) {
    if (operation.stalls_at > now) {
      group_.scheduler.watch_deadline(operation.stalls_at);
    } else if (stalled == nullptr) {
      stalled = &operation;
    }
    if (when_to_ask(operation) <= now && extend_if_moving(operation, now) && failure_query_.subject == &operation)
      failure_query_ = {};
    // A receive that times out unmatched fails alone, and may be a routine poll. So it asks nobody.
    const bool is_unmatched = operation.runner->can_withdraw(operation) && !ends_with_scope(operation);
    const Instant due = is_unmatched ? operation.deadline : when_to_ask(operation);
    if (due > now) {
      group_.scheduler.watch_deadline(due);
    } else if (is_unmatched) {
      unmatched.push_back(&operation);
    } else if (urgent == nullptr || operation.deadline < urgent->deadline) {
      urgent = &operation;
    }
  }
  if (stalled != nullptr && stall_query_.subject == nullptr) {
    stall_query_ = ask(*stalled, now + std::min(time_to_reply, (stalled->deadline - now) / 2));
  }
  if (urgent != nullptr && urgent != failure_query_.subject && !mismatch_)
    failure_query_ = ask(*urgent, now + time_to_reply);
  for (Operation* operation : unmatched) {
    group_.finish(*operation, group_.make_failure(timeout_error(*operation, group_.members, findings_of({}),
                                                                /*ends_with_scope=*/false)));
  }
  review(now);
}

void Watchdog::on_mismatch(Operation& operation, const Error& found) {
  // A later call can differ merely because an earlier one did.
  const auto order = [](const Operation& call) { return std::pair(call.began, call.number); };
  if (mismatch_ && failure_query_.subject != nullptr && order(*failure_query_.subject) <= order(operation)) return;
  mismatch_ = found;
  const Instant now = group_.scheduler.time().now();
  failure_query_ = ask(operation, now + time_to_reply);
  review(now);
}

void Watchdog::on_reply(int rank, const StatusReply& reply) {
  const Instant now = group_.scheduler.time().now();
  if (messenger_.is_relayed()) {
    forget_old_replies(now);
    shared_replies_.push_back({.rank = rank, .reply = reply, .heard_at = now});
  }
  const bool ends_stall_query = take_reply(stall_query_, rank, reply);
  if (take_reply(failure_query_, rank, reply) || ends_stall_query) review(now);
}

bool Watchdog::is_over(StatusQuery& query, Instant now) {
  if (query.subject == nullptr) return false;
  std::erase_if(query.awaited, [this](int rank) { return group_.members.has_left(rank); });
  if (query.awaited.empty() || now >= query.ends) return true;
  group_.scheduler.watch_deadline(query.ends);
  return false;
}

void Watchdog::review(Instant now) {
  if (group_.failure()) return;
  if (is_over(stall_query_, now)) report_stall(now);
  if (mismatch_ && failure_query_.subject == nullptr) return group_.fail(*mismatch_);
  if (!is_over(failure_query_, now)) return;
  Operation& subject = *failure_query_.subject;
  if (mismatch_) return group_.fail(mismatch_error(subject, group_.members, failure_query_.replies, *mismatch_));
  if (now < subject.deadline) return group_.scheduler.watch_deadline(subject.deadline);
  if (extend_if_moving(subject, now)) return end_queries_about(subject);
  group_.fail(timeout_error(subject, group_.members, findings_of(failure_query_), ends_with_scope(subject)));
}

/// One report stands for all the calls that have stalled by now.
void Watchdog::report_stall(Instant now) {
  const StatusQuery query = std::exchange(stall_query_, {});
  const Operation& subject = *query.subject;
  for (Operation& operation : group_.pending) {
    if (operation.stalls_at <= now) operation.stalls_at = never;
  }
  const auto [ranks, cause] = find_stall_cause(subject, group_.members, findings_of(query));
  const Duration waited = TimeSource::Scale(group_.scheduler.time()).age_of(subject.began);
  const std::string message = fmt::format("{} has waited {:.3f} s on rank {}: {}", name_of(subject), seconds_in(waited),
                                          group_.members.rank, cause);
  const Stall stall{.message = group_.with_place(message, ranks),
                    .ranks = ranks,
                    .site = subject.site,
                    .waited = waited,
                    .group = group_.label->name,
                    .global_ranks = group_.global_ranks_of(ranks)};
  ++group_.counters.stalls;
  ++group_.telemetry.metrics.events.stalls;
  group_.log(LogLevel::warning, stall.message);
  if (stall_hook_) group_.scheduler.post_to_loop([hook = stall_hook_, stall] { hook->function(stall); });
}

}  // namespace tutti::runtime
