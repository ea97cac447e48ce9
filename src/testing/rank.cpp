#include "testing/rank.hpp"

#include <asio/co_spawn.hpp>
#include <asio/detached.hpp>
#include <asio/post.hpp>

#include "group/call_launcher.hpp"
#include "group/start.hpp"
#include "testing/last_calls.hpp"

namespace tutti::testing {

using runtime::Engine;

Rank::Rank(const InitOptions& options)
    : joining_(detail::start_world(loop_->get_executor(), options, bootstrap::RankSource::test_kit)) {}

void Rank::finish_joining() { engine_ = Access::core_of(joining_.wait()).engine; }

/// The exception is caught here, since a completion handler would not run if a peer stopped the loop first.
asio::awaitable<void> Rank::perform(const Program* program) {
  const Group world = joining_.wait();
  try {
    co_await (*program)(world);
    has_returned_ = true;
    co_await world.close();
  } catch (...) {
    exception_ = std::current_exception();
    loop_->stop();
  }
}

void Rank::live(const Program& program) noexcept {
  try {
    asio::co_spawn(*loop_, perform(&program), asio::detached);
    while (loop_->run_one() != 0) {
      if (!std::exchange(has_just_answered_, false)) ++handlers_;
    }
  } catch (...) {
    exception_ = std::current_exception();
  }
}

void Rank::leave() noexcept {
  {
    const std::lock_guard lock(mutex_);
    is_leaving_ = true;
  }
  if (is_killed_) {
    const Engine::Lock lock(*engine_);
    engine_->directory().fall_silent();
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
  const Engine::Lock engine_lock(*engine_);
  engine_->directory().for_each_open(
      [](runtime::Communicator& group) { group.abort(Error(errc::aborted, "the test has failed")); });
  engine_->stop_if_unused();
}

void Rank::post(std::function<void()> handler) {
  const std::lock_guard lock(mutex_);
  if (!is_leaving_) asio::post(*loop_, std::move(handler));
}

Activity Rank::look(Duration soon) {
  const std::lock_guard lock(mutex_);
  if (is_leaving_) return {.is_waiting = has_left_};
  const bool has_answered = !owes_answer_.exchange(true);
  if (has_answered) {
    asio::post(*loop_, [this] {
      has_just_answered_ = true;
      owes_answer_ = false;
    });
  }

  const Engine::Lock engine_lock(*engine_);
  Counters counters;
  engine_->add_counters(counters);
  std::uint64_t movement = counters.frames_sent;
  bool has_calls = false;
  bool times_out_soon = false;
  engine_->directory().for_each_open([&](const runtime::Communicator& group) {
    movement += (2 * group.counters.calls) - group.counters.pending;
    for (const runtime::Operation& operation : group.pending()) {
      has_calls = true;
      times_out_soon |= operation.timeout.value_or(Duration::max()) < soon;
    }
  });
  return {.is_waiting = has_answered || engine_->blocked_waits > 0,
          .awaits_peers = has_calls && !times_out_soon,
          .movement = movement,
          .handlers = handlers_};
}

std::string Rank::describe() const {
  const Engine::Lock lock(*engine_);
  const LastCalls calls = last_calls_of(*engine_);
  if (!calls.pending.empty()) return "is waiting in " + calls.pending;
  const char* state = "is waiting, with no call pending";
  if (has_returned_) state = has_left_ ? "has returned" : "has returned, but its loop still has work";
  if (is_killed_) state = "was killed";
  return fmt::format("{}; {}", state,
                     calls.finished.empty() ? "it has no call on record" : "its last call was " + calls.finished);
}

}  // namespace tutti::testing
