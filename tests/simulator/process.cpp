#include "simulator/process.hpp"

#include <fmt/format.h>

#include "base/assert.hpp"
#include "group/access.hpp"
#include "simulator/checker.hpp"
#include "simulator/doorbells.hpp"
#include "simulator/world.hpp"

namespace tutti::simulator {

using runtime::Scheduler;

/// It subscribes to the work, and so needs no handle of it.
struct Process::Watched final : detail::Waiter {
  Watched(const Timeline& clock, Work given, Outcome& record, std::function<void()> then)
      : timeline(clock), outcome(record), on_success(std::move(then)), work(std::move(given)) {}

  void notify(const std::shared_ptr<runtime::Failure>& cause) noexcept override {
    finished = timeline.now();
    failure = cause;
    self.reset();
  }

  const Timeline& timeline;
  Outcome& outcome;
  std::function<void()> on_success;
  Work work;
  Instant finished = never;
  std::shared_ptr<runtime::Failure> failure;
  std::shared_ptr<Watched> self;  ///< While it is subscribed.
};

Process::Process(Cluster& cluster, int rank)
    : cluster_(cluster), timeline_(cluster.timeline), rank_(rank), loop_(std::make_shared<LoopStandIn>(cluster, rank)) {
  cluster.hooks(rank).wake = [this] { wake(); };
  cluster.hooks(rank).signal = [this] { wake_if_ready(); };
}

Group Process::open_world() {
  Group world = simulator::open_world(cluster_, rank_, loop_, *this);
  scheduler_ = Access::core_of(world).scheduler;
  world_ = &Access::core_of(world).world;
  return world;
}

void Process::run(Routine program) {
  waiting_ = program_.emplace(std::move(program)).handle();
  wake();
}

void Process::stall(Duration length) {
  computes_until_ = std::max(computes_until_, now() + length);
  wake_at(computes_until_);
}

void Process::watch(Work work, Outcome& outcome, std::function<void()> on_success) {
  outcome.began = now();
  const auto watched = std::make_shared<Watched>(timeline_, std::move(work), outcome, std::move(on_success));
  watched_.push_back(watched);
  watched->self = watched;
  detail::Completion& completion = *watched->work.future().handle;
  if (!completion.subscribe(*watched)) watched->notify(completion.failure());
}

void Process::drop_handle(const Outcome& outcome) {
  for (const std::shared_ptr<Watched>& watched : watched_) {
    if (&watched->outcome == &outcome) watched->work = Work();
  }
}

Process::Suspend Process::settle() noexcept {
  is_settling_ = true;
  return {{}, &waiting_};
}

Process::Suspend Process::sleep(Duration length) {
  wake_at(sleeps_until_ = now() + length);
  return {{}, &waiting_};
}

Process::Suspend Process::compute(Duration length) {
  stall(length);
  return {{}, &waiting_};
}

bool Process::is_stopped() const noexcept {
  return cluster_.is_killed(rank_) || cluster_.is_frozen(rank_) || now() < computes_until_;
}

bool Process::has_ready_handler() const {
  return has_world() && !(blocked_ && blocked_->is_loop_thread) && loop_->has_ready_handler();
}

bool Process::is_sleep_over() const {
  if (!blocked_ || !blocked_->is_asleep) return false;
  return now() >= blocked_->until || std::ranges::any_of(blocked_->descriptors, [this](const pollfd& watched) {
           return cluster_.is_world_descriptor(rank_, watched.fd) ? cluster_.is_readable(rank_) : is_rung(watched.fd);
         });
}

void Process::wake() {
  if (std::exchange(is_woken_, true)) return;
  timeline_.in(cluster_.random.up_to(cluster_.hardware.wake_delay), [this] { run_if_ready(); });
}

void Process::wake_if_ready() {
  if (!is_woken_ && (has_ready_handler() || is_sleep_over())) wake();
}

void Process::wake_at(Instant due) {
  timeline_.at(due, [this] { wake(); });
}

void Process::run_if_ready() {
  is_woken_ = false;
  if (cluster_.is_killed(rank_)) return tear_down();
  if (is_stopped()) return;
  // Of two threads that have been woken, either may run first, and take what the other was woken for.
  if (is_sleep_over() && (!has_ready_handler() || cluster_.random.one_in(2))) {
    blocked_->is_asleep = false;
    return;
  }
  if (has_ready_handler()) loop_->run_ready_handlers();
  while (!is_stopped()) {
    observe();
    if (!advance_program()) break;
  }
  wake_if_ready();
}

/// Returns false if the program has nothing to do now.
bool Process::advance_program() {
  if (!program_ || blocked_ || !awaited_.expired() || now() < sleeps_until_) return false;
  if (is_settling_ && !watched_.empty()) {
    wait_for(std::shared_ptr(watched_[cluster_.random.below(watched_.size())]));
    return true;
  }
  is_settling_ = false;
  waiting_.resume();
  if (!program_->handle().done()) return true;
  program_->await_resume();
  program_.reset();
  return false;
}

void Process::wait_for(const std::shared_ptr<Watched>& watched) {
  if (const detail::Handle handle = watched->work.future().handle) {
    const int manner = cluster_.random.below(8);
    if (manner < 3 && !cluster_.has_blocked_rank) return block_on(*watched, /*is_loop_thread=*/manner > 0);
    // What `ready()` and `co_await` begin with. A callback begins with neither.
    if (manner == 3) handle->poll();
    if (manner > 4) handle->engine()->spin(*handle);
  }
  awaited_ = watched;
}

/// The other ranks run inside this call, whenever it sleeps. So only one rank at a time can be in it.
void Process::block_on(const Watched& watched, bool is_loop_thread) {
  const detail::Handle handle = watched.work.future().handle;
  cluster_.has_blocked_rank = true;
  blocked_ = {.is_loop_thread = is_loop_thread};
  handle->wait();
  blocked_.reset();
  cluster_.has_blocked_rank = false;
  if (!cluster_.is_killed(rank_) && now() > std::max(watched.finished, resumed()) + scheduling) {
    throw Violation(fmt::format("rank {} slept on in wait() after its call had finished", rank_));
  }
}

void Process::sleep(std::span<pollfd> descriptors, Instant until) noexcept {
  TUTTI_ASSERT(blocked_);  // Nothing but `wait()` blocks.
  ++blocking_sleeps_;
  blocked_ = {
      .is_loop_thread = blocked_->is_loop_thread, .descriptors = descriptors, .until = until, .is_asleep = true};
  if (until != never && std::exchange(alarm_, until) != until) cluster_.signal_at(rank_, until);
  timeline_.guard([this] { is_stopped() ? void() : observe(); });
  wake_if_ready();
  while (blocked_->is_asleep) {
    if (timeline_.run_next()) continue;
    timeline_.guard([this] { throw Violation(fmt::format("rank {} sleeps for ever in wait()", rank_)); });
    cluster_.kill(rank_);
    tear_down();
  }
}

void Process::observe() {
  for (std::size_t index = 0; index < watched_.size();) {
    if (watched_[index]->finished == never) {
      ++index;
      continue;
    }
    const std::shared_ptr<Watched> watched = std::exchange(watched_[index], watched_.back());
    watched_.pop_back();
    watched->outcome.ended = now();
    watched->outcome.resumed = resumed();
    if (watched->failure) {
      watched->outcome.error = watched->failure->error;
      watched->failure->is_reported = true;
    } else if (watched->on_success) {
      watched->on_success();
    }
    index = 0;  // Dropping what it held can finish others.
  }
}

void Process::tear_down() {
  const std::shared_ptr<Scheduler> scheduler = scheduler_.lock();
  if (scheduler) {
    const Scheduler::Lock lock(*scheduler);
    world_->abort_everything(Error(errc::aborted, "the process is gone"));
  }
  // Memory that peers have mapped is cut off from them a slice at a time.
  while (scheduler && scheduler->poll()) {
  }
  watched_.clear();
  program_.reset();
  loop_->drop_handlers();
  if (blocked_) blocked_->is_asleep = false;
}

}  // namespace tutti::simulator
