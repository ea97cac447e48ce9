#include "testing/rank.hpp"

#include "group/access.hpp"
#include "group/start.hpp"
#include "testing/last_calls.hpp"

namespace tutti::testing {

using runtime::Scheduler;

Rank::Rank(std::unique_ptr<detail::RankLoop> loop, const InitOptions& options)
    : loop_(std::move(loop)), joining_(detail::start_world(loop_->loop(), options, bootstrap::RankSource::test_kit)) {}

void Rank::finish_joining() {
  const detail::GroupCore& core = Access::core_of(joining_.wait());
  scheduler_ = core.scheduler;
  world_ = &core.world;
}

void Rank::run() noexcept {
  try {
    loop_->spawn(joining_.wait(), outcome_);
    while (loop_->run_one()) {
      if (!std::exchange(has_just_sent_heartbeat_, false)) ++handlers_;
    }
  } catch (...) {
    outcome_.exception = std::current_exception();
  }
}

void Rank::leave() noexcept {
  {
    const std::lock_guard lock(mutex_);
    is_leaving_ = true;
  }
  if (is_killed_) {
    const Scheduler::Lock lock(*scheduler_);
    world_->messenger().suppress_announcements();
  }
  loop_.reset();
  has_left_ = true;
}

void Rank::kill() {
  const std::lock_guard lock(mutex_);
  if (is_leaving_) return;
  is_killed_ = true;
  loop_->stop();
}

void Rank::interrupt() {
  const std::lock_guard lock(mutex_);
  if (is_leaving_) return;
  const Scheduler::Lock world_lock(*scheduler_);
  world_->groups().for_each_open(
      [](runtime::Communicator& group) { group.abort(Error(errc::aborted, "the test has failed")); });
}

void Rank::post(std::function<void()> handler) {
  const std::lock_guard lock(mutex_);
  if (!is_leaving_) loop_->post(std::move(handler));
}

Activity Rank::inspect(Duration soon) {
  const std::lock_guard lock(mutex_);
  if (is_leaving_) return {.is_waiting = has_left_};
  const bool has_heartbeat = !owes_heartbeat_.exchange(true);
  if (has_heartbeat) {
    loop_->post([this] {
      has_just_sent_heartbeat_ = true;
      owes_heartbeat_ = false;
    });
  }

  const Scheduler::Lock world_lock(*scheduler_);
  Counters counters;
  world_->add_counters(counters);
  std::uint64_t movement = counters.frames_sent;
  bool has_calls = false;
  bool times_out_soon = false;
  world_->groups().for_each_open([&](const runtime::Communicator& group) {
    movement += (2 * group.counters.calls) - group.counters.pending;
    for (const runtime::Operation& operation : group.pending) {
      has_calls = true;
      times_out_soon |= operation.timeout.value_or(Duration::max()) < soon;
    }
  });
  return {.is_waiting = has_heartbeat || scheduler_->blocked_waits > 0,
          .awaits_peers = has_calls && !times_out_soon,
          .movement = movement,
          .handlers = handlers_};
}

std::string Rank::describe() const {
  const Scheduler::Lock lock(*scheduler_);
  const LastCalls calls = last_calls_of(*world_);
  if (!calls.pending.empty()) return "is waiting in " + calls.pending;
  const char* state = "is waiting, with no call pending";
  if (outcome_.has_returned) state = has_left_ ? "has returned" : "has returned, but its loop still has work";
  if (is_killed_) state = "was killed";
  return fmt::format("{}; {}", state,
                     calls.finished.empty() ? "it has no call on record" : "its last call was " + calls.finished);
}

}  // namespace tutti::testing
