#include "engine/watchdog.hpp"

#include <fmt/format.h>

#include "base/hash.hpp"
#include "engine/communicator.hpp"
#include "engine/notice.hpp"
#include "native/agreement.hpp"

namespace tutti::runtime {
namespace {

/// How long a rank has to answer. The question goes out this long before a deadline, unless the timeout is short.
constexpr Duration time_to_answer = std::chrono::milliseconds(250);

/// A receive whose message has begun to come cannot fail alone, and would lose it. So one that is due gets more time
/// for as long as it moves. Returns whether it got any.
bool extend_if_moving(Operation& operation, Instant now) noexcept {
  const native::Transfer* transfer = operation.transfer;
  const bool is_matched =
      operation.call.signature.kind == CallKind::recv && transfer != nullptr && transfer->unopened == 0;
  if (!is_matched || operation.gpu || operation.group().is_closing()) return false;
  const std::uint64_t progress = native::receive_progress(*transfer);
  if (std::exchange(operation.seen_progress, progress) == progress) return false;
  operation.deadline = std::max(operation.deadline, now + time_to_answer);
  return true;
}

Instant when_to_ask(const Operation& operation) noexcept {
  if (operation.seen_progress) return operation.deadline - time_to_answer;
  return operation.deadline - std::min(time_to_answer, operation.timeout.value_or(Duration()) / 2);
}

}  // namespace

void Watchdog::set_stall_hook(StallHook hook, std::optional<Duration> patience) {
  if (stall_hook_) group_.engine().dispose(std::move(stall_hook_));
  stall_hook_ = hook ? std::make_shared<StallHook>(std::move(hook)) : nullptr;
  patience_ = patience;
}

Instant Watchdog::start_of(Duration timeout) const noexcept {
  const TimeSource& time = group_.engine().time();
  return stall_hook_ ? time.now() : time.start_of(timeout);
}

Instant Watchdog::watch(Operation& operation, Duration timeout, Instant start) const noexcept {
  operation.timeout = timeout;
  operation.deadline = after(start, timeout);
  if (stall_hook_ && operation.stalls_at == never) {
    operation.stalls_at = after(start, patience_ && *patience_ < timeout ? *patience_ : timeout / 2);
  }
  return std::min(operation.stalls_at, when_to_ask(operation));
}

/// Another call may have been waiting for its turn.
void Watchdog::dismiss(const Operation& operation) noexcept {
  if (stall_.subject == &operation) stall_ = {};
  if (last_.subject == &operation) last_ = {};
  group_.engine().watch_deadline(Instant::min());
}

Watchdog::Inquiry Watchdog::inquire(Operation& subject, Instant ends) {
  const Membership& members = group_.members();
  Inquiry inquiry{.subject = &subject, .id = ++last_id_, .ends = ends, .answers = {}, .awaited = {}};
  if (group_.is_fake()) return inquiry;
  inquiry.answers.resize(members.size());
  ByteWriter question = begin_notice(Notice::question, members.context);
  question.value(Question::about(subject, group_, inquiry.id));
  const bool is_message = is_point_to_point(subject.call.signature.kind);
  const int peer = subject.transfer != nullptr && is_message ? subject.transfer->links.front().rank : -1;
  for (int rank = 0; rank < members.size(); ++rank) {
    if (rank == members.rank || members.has_left(rank) || (is_message && rank != peer)) continue;
    group_.engine().control()->send(members.world_ranks[rank], question.bytes());
    inquiry.awaited.push_back(rank);
  }
  return inquiry;
}

void Watchdog::expire(Instant now) {
  Engine& engine = group_.engine();
  std::vector<Operation*> unanswered;
  Operation* urgent = nullptr;
  Operation* stalled = nullptr;
  for (Operation& operation : group_.pending()) {
    if (operation.stalls_at > now) {
      engine.watch_deadline(operation.stalls_at);
    } else if (stalled == nullptr) {
      stalled = &operation;
    }
    if (when_to_ask(operation) <= now && extend_if_moving(operation, now) && last_.subject == &operation) last_ = {};
    // A receive that times out unmatched fails alone, and may be a routine poll. So it asks nobody.
    const Instant due = operation.is_unmatched_receive() ? operation.deadline : when_to_ask(operation);
    if (due > now) {
      engine.watch_deadline(due);
    } else if (operation.is_unmatched_receive()) {
      unanswered.push_back(&operation);
    } else if (urgent == nullptr || operation.deadline < urgent->deadline) {
      urgent = &operation;
    }
  }
  if (stalled != nullptr && stall_.subject == nullptr) {
    stall_ = inquire(*stalled, now + std::min(time_to_answer, (stalled->deadline - now) / 2));
  }
  if (urgent != nullptr && urgent != last_.subject && !mismatch_) last_ = inquire(*urgent, now + time_to_answer);
  for (Operation* operation : unanswered) {
    group_.finish(*operation, std::make_shared<Failure>(timeout_error(*operation, group_.members(), {})));
  }
  review(now);
}

void Watchdog::on_mismatch(Operation& operation, const Error& found) {
  // A later call can differ merely because an earlier one did.
  const auto order = [](const Operation& call) { return std::pair(call.began, call.number); };
  if (mismatch_ && last_.subject != nullptr && order(*last_.subject) <= order(operation)) return;
  mismatch_ = found;
  const Instant now = group_.engine().time().now();
  last_ = inquire(operation, now + time_to_answer);
  review(now);
}

void Watchdog::on_answer(int rank, Answer answer) {
  Inquiry& inquiry = answer.id == stall_.id ? stall_ : last_;
  if (answer.id != inquiry.id || std::erase(inquiry.awaited, rank) == 0) return;
  inquiry.answers[rank] = std::move(answer);
  if (inquiry.awaited.empty()) review(group_.engine().time().now());
}

bool Watchdog::is_over(Inquiry& inquiry, Instant now) {
  if (inquiry.subject == nullptr) return false;
  std::erase_if(inquiry.awaited, [this](int rank) { return group_.members().has_left(rank); });
  if (inquiry.awaited.empty() || now >= inquiry.ends) return true;
  group_.engine().watch_deadline(inquiry.ends);
  return false;
}

void Watchdog::review(Instant now) {
  if (group_.failure()) return;
  if (is_over(stall_, now)) report_stall(now);
  if (mismatch_ && last_.subject == nullptr) return group_.fail(*mismatch_);
  if (!is_over(last_, now)) return;
  Operation& subject = *last_.subject;
  if (mismatch_) return group_.fail(mismatch_error(subject, group_.members(), last_.answers, *mismatch_));
  if (now < subject.deadline) return group_.engine().watch_deadline(subject.deadline);
  if (extend_if_moving(subject, now)) return dismiss(subject);
  group_.fail(timeout_error(subject, group_.members(), last_.answers));
}

/// One report stands for all the calls that have stalled by now.
void Watchdog::report_stall(Instant now) {
  Engine& engine = group_.engine();
  const Inquiry inquiry = std::exchange(stall_, {});
  const Operation& subject = *inquiry.subject;
  for (Operation& operation : group_.pending()) {
    if (operation.stalls_at <= now) operation.stalls_at = never;
  }
  const auto [ranks, cause] = find_holdup(subject, group_.members(), inquiry.answers);
  const Duration waited = TimeSource::Scale(engine.time()).age_of(subject.began);
  const Stall stall{.message = fmt::format("{} has waited {:.3f} s on rank {}: {}", name_of(subject),
                                           seconds_in(waited), group_.members().rank, cause),
                    .ranks = ranks,
                    .site = subject.site,
                    .waited = waited};
  ++group_.counters.stalls;
  group_.log(LogLevel::warning, stall.message);
  if (stall_hook_) engine.driver()->post([hook = stall_hook_, stall] { (*hook)(stall); });
}

}  // namespace tutti::runtime
