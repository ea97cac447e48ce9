#include "scheduler/scheduler.hpp"

#include "async/blocking_driver.hpp"
#include "base/error_context.hpp"
#include "base/thread.hpp"

namespace tutti::runtime {
namespace {

/// A look at other hosts is a system call, and their answers take ten times as long to come.
constexpr int socket_polls_per_round = 4;

/// Enough passes to empty the channels of what came before a control message, without waiting for other traffic to end.
constexpr int passes_before_posted_work = 4;

/// Enough passes to read all that a socket can hold.
constexpr int passes_before_held_message = 1024;

/// Looking for overdue calls visits every pending one, so it is not done more often than this.
constexpr Duration deadline_resolution = std::chrono::milliseconds(1);

/// Polled work that has not moved for the first of these may be waiting for a frozen peer, and gets the second between
/// polls.
constexpr Duration busy_polling = std::chrono::milliseconds(50);
constexpr Duration polling_interval = std::chrono::milliseconds(1);

struct HookHandler final : detail::Loop::Handler {
  void run() override { hook(); }

  std::shared_ptr<detail::Loop> loop;  // So that whoever drops the world never has to wait for a hook to return.
  std::function<void()> hook;
};

}  // namespace

Scheduler::Scheduler(std::shared_ptr<detail::Loop> loop, const Spinning& spinning, const TimeSource& time)
    : ProgressEngine(std::move(loop), time), spinning_(spinning), on_fork_([this] {
        mark_inherited();
        self_ = weak_from_this().lock();
      }) {
  keep_memory_reserve();
}

/// The workload's threads may borrow the lock until it has gone, and must then find the scheduler stopped.
Scheduler::~Scheduler() {
  std::unique_lock lock(mutex_);
  queue_.reset();
  lock.unlock();
  workload_.reset();
}

std::unique_lock<SpinLock> Scheduler::borrow_lock(Duration limit) noexcept {
  std::unique_lock lock = limit == Duration::max() ? std::unique_lock(mutex_) : std::unique_lock(mutex_, limit);
  if (lock) fall_back();
  return lock;
}

[[gnu::noinline]] void Scheduler::unlock_and_publish() noexcept {
  if (has_pollers_to_wake()) wake_pollers();
  TaskQueue finished = std::exchange(finished_, {});
  const bool should_yield = std::exchange(should_yield_, false);
  if (to_destroy_.empty()) [[likely]] {
    mutex_.unlock();
  } else {
    RecycledVector<std::shared_ptr<void>> objects = std::exchange(to_destroy_, {});
    mutex_.unlock();
    for (std::shared_ptr<void>& object : objects) object.reset();
  }
  while (!finished.empty()) finished.pop().complete();
  if (!should_yield) return;
  std::this_thread::yield();
  mutex_.give_way();
}

[[gnu::noinline]] void Scheduler::wake_pollers() noexcept {
  if (!must_wake_pollers_) return;
  if (open_groups_ == 0 && pending_ == 0) [[unlikely]] {
    stop();
  }
  must_wake_pollers_ = false;
  while (!sleeping_pollers_.empty()) sleeping_pollers_.pop_front().wake();
  while (!idle_pollers_.empty() && (pending_ > 0 || is_stopped())) idle_pollers_.pop_front().wake();
  while (!standby_pollers_.empty() && (must_end_standby_ || is_stopped())) standby_pollers_.pop_front().wake();
  while (!resting_pollers_.empty() && ((blocked_waits == 0 && pending_ > 0) || is_stopped()))
    resting_pollers_.pop_front().wake();
  may_have_paused_pollers_ = !idle_pollers_.empty() || !standby_pollers_.empty() || !resting_pollers_.empty();
}

void Scheduler::stop() noexcept {
  if (is_stopped()) return;
  workload_->disconnect();
  destroy_after_unlock(std::move(queue_));
  driver_->stop();
}

void Scheduler::shut_down() noexcept {
  if (!driver_ || is_inherited()) return;
  {
    const Lock lock(*this);
    retry_while_out_of_memory([this] {
      workload_->abort_everything(Error(errc::aborted, "a rank's event loop was destroyed while it had calls pending"));
    });
  }
  drive_until_stopped(shared_from_this());
  driver_->join();
}

void Scheduler::set_network(int poll_fd, int ranks_on_host, bool is_oversubscribed) {
  if (poll_fd >= 0) {
    queue_->set_poll_fd(Descriptor::duplicate(poll_fd));
    driver_->watch(queue_->poll_fd());
  }
  is_oversubscribed_ = is_oversubscribed;
  if (is_oversubscribed) extension_.back_off();
  polls_per_round_ = is_oversubscribed ? 1 : std::max(1, spinning_.channel_polls_per_round / ranks_on_host);
}

inline bool Scheduler::progress() {
  bool has_moved = true;
  contain([&] { has_moved = workload_->progress(); });
  return (!polled_.empty() && run_polled()) || has_moved;
}

/// Polling one may unlink any other.
[[gnu::noinline]] bool Scheduler::run_polled() {
  bool has_moved = false;
  for (List<Polled> due(std::move(polled_)); !due.empty();) {
    Polled& work = due.front();
    polled_.push_back(work);
    contain([&] { has_moved |= work.poll(); });
  }
  has_polled_work_moved_ |= has_moved;
  return has_moved;
}

bool Scheduler::expects_polled_work(Instant now) noexcept {
  if (polled_.empty()) return false;
  if (std::exchange(has_polled_work_moved_, false)) polls_until_ = now + busy_polling;
  return now < polls_until_;
}

[[gnu::noinline]] void Scheduler::run_posted() {
  fall_back();
  const std::vector<PostQueue::Callback> callbacks = queue_->take();
  if (queue_->is_out_of_memory() && !has_left_world_) leave_world();
  workload_->poll_remote_next();
  for (int passes = 0; passes < passes_before_posted_work; ++passes) {
    if (!progress()) break;
  }
  for (const PostQueue::Callback& callback : callbacks) contain(callback);
}

/// If nothing is pending, no poller will ever read the frames that a held message waits for.
void Scheduler::read_messages() {
  for (int passes = 0; passes < passes_before_held_message; ++passes) {
    workload_->poll_remote_next();
    if (!pass() || !has_held_messages_ || !is_idle()) return;
  }
}

/// Makes one progress pass, and returns whether anything happened.
bool Scheduler::pass() {
  if (is_stopped()) return false;
  tick_of_pass_ = 0;
  has_written_call_ = false;
  const bool has_posted_work = queue_->has_work();
  if (has_posted_work) run_posted();
  if (!progress() && !has_posted_work) return false;
  end_wait();
  notify_pollers();
  return true;
}

/// Makes passes for one round of `Spinning`, or until one finds work, which it returns true for.
bool Scheduler::poll_round() {
  // A poller that took the lock straight back would shut callers out for a whole operation.
  should_yield_ = mutex_.is_wanted();
  const bool is_remote = workload_->awaits_other_hosts();
  for (int polls = is_remote ? std::min(polls_per_round_, socket_polls_per_round) : polls_per_round_; polls > 0;
       --polls) {
    if (pass()) return true;
    if (quiet_rounds_ > 0) relax();
  }
  if (++quiet_rounds_ == spinning_.rounds_before_sleeping_mid_frame && is_remote && workload_->is_mid_frame()) {
    quiet_rounds_ = spinning_.rounds_before_sleeping;
  }
  should_yield_ |= is_oversubscribed_;
  return false;
}

void Scheduler::expire(Instant now) {
  if (now < next_deadline_) return;
  if (fall_back()) progress();
  next_deadline_ = never;
  contain([&] { workload_->expire(now); });
  if (!deferred_.empty()) progress();
  next_deadline_ = std::max(next_deadline_, now + deadline_resolution);
}

bool Scheduler::poll() {
  if (is_inherited()) return false;
  const Lock lock(*this, keep_fast_calls);
  const bool has_moved = pass();
  const Instant now = time().now();
  const bool is_due = now >= next_deadline_;
  expire(now);
  return has_moved || is_due;
}

bool Scheduler::spin(const detail::Completion& awaited) {
  while (true) {
    {
      const Lock lock(*this, keep_fast_calls);
      // The count is the world's, so of many coroutines that await late peers only the first spins.
      if (quiet_rounds_ >= spinning_.rounds_before_suspending) return false;
      poll_round();
    }
    if (awaited.is_done()) return true;
    if (time().is_slice_over()) return false;
  }
}

bool Scheduler::has_spun_enough(Instant now) {
  if (quiet_rounds_ < spinning_.rounds_before_sleeping) return false;
  const bool is_link_slow = !spinning_.is_fixed && workload_->awaits_other_hosts() && workload_->is_mid_frame();
  return is_link_slow || !extension_.should_poll(now);
}

bool Scheduler::may_sleep() {
  // Whoever else sleeps on the doorbell may now never see that it rang.
  if (queue_->doorbell().drain()) notify_pollers();
  workload_->request_wakeup();
  return !pass();
}

bool Scheduler::drive(Poller& poller) {
  if (is_inherited()) return false;
  const Lock lock(*this, keep_fast_calls);
  poller.unlink();
  if (spinning_.rests_for_waiters && blocked_waits > 0 && pending_ > 0 && !poller.is_waiter()) {
    may_have_paused_pollers_ = true;
    resting_pollers_.push_back(poller);
    poller.idle(/*has_stopped=*/false);
    return false;
  }
  const Instant start = time().now();
  while (pending_ > 0 && poll_round()) {
    if (!finished_.empty() || should_yield_ || time().now() - start > time_slice::length) break;
  }
  expire(start);
  if (pending_ > 0 && (!finished_.empty() || !has_spun_enough(start) || expects_polled_work(start) || !may_sleep()))
    return true;
  should_yield_ = false;
  wake_pollers();
  may_have_paused_pollers_ = true;
  if (pending_ == 0) {
    pause_while_idle(poller, start);
  } else {
    sleeping_pollers_.push_back(poller);
    poller.sleep(queue_, polled_.empty() ? next_deadline_ : std::min(next_deadline_, start + polling_interval));
  }
  return false;
}

void Scheduler::pause_while_idle(Poller& poller, Instant now) noexcept {
  const bool has_standby = spinning_.standby > Duration::zero();
  if (has_standby && std::exchange(has_had_short_call_, false)) standby_ends_ = now + spinning_.standby;
  if (now < standby_ends_ && !is_stopped()) {
    must_end_standby_ = false;
    standby_pollers_.push_back(poller);
    poller.sleep(nullptr, standby_ends_);
  } else {
    idle_pollers_.push_back(poller);
    poller.idle(is_stopped());
  }
}

/// A thread that woke would make this rank late. Its peers would then suspend and wake theirs, and so on at every call.
void Scheduler::wake_driver(const detail::Loop* running_loop) noexcept {
  if (spinning_.standby == Duration::zero() || is_inherited()) return;
  const Lock lock(*this, keep_fast_calls);
  if (running_loop == &loop() && !must_end_standby_) return driver_->poll_on_loop();
  must_end_standby_ = true;
  notify_pollers();
}

bool Scheduler::poll_during_standby() {
  if (is_inherited()) return false;
  const Lock lock(*this, keep_fast_calls);
  if (pending_ == 0 || must_end_standby_) return false;
  if (poll_round() || quiet_rounds_ < spinning_.rounds_before_sleeping) return pending_ > 0;
  must_end_standby_ = true;
  notify_pollers();
  return false;
}

void Scheduler::forget(Poller& poller) noexcept {
  const Lock lock(*this);
  poller.unlink();
  if (!resting_pollers_.empty()) notify_pollers();
}

void Scheduler::add_passive(Task& task) noexcept {
  task.pending_ = Task::Pending::passive;
  count_pending(never);
  ++passive_waits_;
}

inline void Scheduler::uncount(Task& task) noexcept {
  const Task::Pending pending = std::exchange(task.pending_, Task::Pending::no);
  if (pending == Task::Pending::passive) --passive_waits_;
  if (pending != Task::Pending::no) uncount_pending();
}

void Scheduler::finish(Task& task, std::shared_ptr<Failure> failure) noexcept {
  TUTTI_ASSERT(!task.is_done());
  if (failure) [[unlikely]] {
    return finish_after_hold(task, std::move(failure));
  }
  finished_.push(task);
  uncount(task);
}

void Scheduler::finish_after_hold(Task& task, std::shared_ptr<Failure> failure) noexcept {
  task.outcome_ = std::move(failure);
  const bool is_held = holds_ > 0 && !is_stopped();
  if (is_held && held_.empty()) count_pending(never);
  (is_held ? held_ : finished_).push(task);
  uncount(task);
}

void Scheduler::release_failures() noexcept {
  if (--holds_ > 0 || held_.empty()) return;
  while (!held_.empty()) finished_.push(held_.pop());
  uncount_pending();
}

bool Scheduler::run_deferred() {
  const bool has_work = !deferred_.empty();
  while (!deferred_.empty()) deferred_.pop_front().run_deferred();
  return has_work;
}

void Scheduler::destroy_after_unlock(std::shared_ptr<void> object) noexcept {
  if (object.use_count() > 0) retry_while_out_of_memory([&] { to_destroy_.push_back(std::move(object)); });
}

void Scheduler::post_to_loop(std::function<void()> hook) {
  const auto handler = std::make_shared<HookHandler>();
  handler->loop = loop().shared_from_this();
  handler->hook = std::move(hook);
  retry_while_out_of_memory([&] { loop().post(handler); });
}

void Scheduler::catch_up_on_loop() {
  post_to_loop([weak = weak_from_this()] {
    const std::shared_ptr<Scheduler> self = weak.lock();
    if (!self || self->is_inherited()) return;
    const Lock lock(*self, keep_fast_calls);
    self->catch_up();
  });
}

/// Handles the exception that is being caught.
[[gnu::noinline]] void Scheduler::on_exception() {
  if (caught_error().code() != errc::exhausted) throw;
  leave_world();
}

void Scheduler::leave_world() noexcept {
  if (is_stopped()) return;
  release_memory_reserve();
  has_left_world_ = true;
  workload_->on_out_of_memory();
  notify_pollers();
}

std::shared_ptr<Failure> Scheduler::make_failure(errc code, const char* message) const noexcept {
  try {
    return std::make_shared<Failure>(Error(code, message));
  } catch (const std::bad_alloc&) {
    return shortage_;
  }
}

}  // namespace tutti::runtime
