#pragma once

#include "async/failure.hpp"
#include "async/progress_engine.hpp"
#include "base/assert.hpp"
#include "base/fork.hpp"
#include "base/recycling.hpp"
#include "base/spin_lock.hpp"
#include "scheduler/deferred.hpp"
#include "scheduler/driver.hpp"
#include "scheduler/polled.hpp"
#include "scheduler/spinning.hpp"
#include "scheduler/task.hpp"
#include "scheduler/workload.hpp"

namespace tutti::runtime {

/// Decides when one world's work is done, and by which thread. It has the world's lock, counts its pending work, keeps
/// its earliest deadline and publishes its results. It has no thread, and knows nothing of groups or frames.
///
/// It stops for good once nothing is pending and no group is open. Members need the lock unless they say otherwise.
class Scheduler final : public ProgressEngine, public std::enable_shared_from_this<Scheduler> {
 public:
  static constexpr struct KeepFastCalls {
  } keep_fast_calls{};

  /// Guards a world and all its groups. Tasks are published, and the user's objects destroyed, only after it is
  /// released, so nothing that they do can find it held.
  class Lock {
   public:
    /// Makes fast calls fall back, so that the holder sees only operations.
    explicit Lock(Scheduler& scheduler) noexcept : Lock(scheduler, keep_fast_calls) { scheduler.fall_back(); }
    Lock(Scheduler& scheduler, KeepFastCalls /*tag*/) noexcept : scheduler_(scheduler) { scheduler.mutex_.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() { scheduler_.unlock(); }

   private:
    Scheduler& scheduler_;
  };

  Scheduler(std::shared_ptr<detail::Loop> loop, const Spinning& spinning, const TimeSource& time);
  ~Scheduler();

  // These need no lock, and take it if they must.

  bool poll() override;
  bool spin(const detail::Completion& awaited) override;
  bool drive(Poller& poller) override;
  void wake_driver(const detail::Loop* running_loop) noexcept override;
  /// Makes a round of passes in place of a poller that is on standby, and wakes that once the wait has grown long.
  /// Returns whether to call again.
  bool poll_during_standby();
  void forget(Poller& poller) noexcept override;
  /// The lock, for a background thread that makes no pass and publishes nothing. It is not owned if `limit` passed.
  [[nodiscard]] std::unique_lock<SpinLock> borrow_lock(Duration limit) noexcept;
  /// Has the loop `catch_up`, which it would not do while nothing is pending.
  void catch_up_on_loop();
  /// Aborts every group, and returns when the scheduler has stopped. The loop is about to be destroyed.
  void shut_down() noexcept;

  // Setting up, in this order.

  void set_workload(std::unique_ptr<Workload> workload) noexcept { workload_ = std::move(workload); }
  /// Some work must be pending, or a group open, by the time that the lock is released.
  Driver& set_driver(std::unique_ptr<Driver> driver) noexcept { return *(driver_ = std::move(driver)); }
  /// Pollers sleep on a copy of `poll_fd` unless it is negative, and poll the channels of `ranks_on_host` ranks.
  void set_network(int poll_fd, int ranks_on_host, bool is_oversubscribed);

  // Pending work, which keeps pollers and the loop going.

  /// Counts `task` as pending until it finishes. If it `is_short`, it does not wake a poller that is on standby.
  void add_pending(Task& task, Instant deadline = never, bool is_short = false) noexcept {
    task.pending_ = Task::Pending::active;
    count_pending(deadline, is_short);
  }
  /// Counts `task` as pending, but leaves the scheduler idle: it waits only for control messages.
  void add_passive(Task& task) noexcept;
  /// Decides the outcome of `task`, which is a success if `failure` is null. A failure obeys `hold_failures`.
  void finish(Task& task, std::shared_ptr<Failure> failure) noexcept;
  /// Decides the outcome of a task that reports a group's end. Even a success obeys `hold_failures`.
  void finish_after_hold(Task& task, std::shared_ptr<Failure> failure) noexcept;
  /// Keeps failures from being published until the matching `release_failures`. A program that hears of one may exit
  /// or write to its tensors, so its trace must be on disk by then, and its memory out of the peers' reach.
  void hold_failures() noexcept { ++holds_; }
  void release_failures() noexcept;

  /// Counts a fast call as pending, until it finishes or an operation has been counted in its place.
  void add_fast_call(Instant deadline, bool is_short) noexcept {
    ++fast_calls_;
    count_pending(deadline, is_short);
  }
  [[nodiscard]] std::int64_t fast_calls() const noexcept { return fast_calls_; }
  void remove_fast_call() noexcept {
    --fast_calls_;
    uncount_pending();
  }
  void finish_fast_call(Task& call, const std::shared_ptr<Failure>& failure) noexcept {
    failure ? finish_after_hold(call, failure) : finished_.push(call);
    remove_fast_call();
  }

  /// Makes fast calls fall back, for a holder of the lock that kept them. Returns whether there were any.
  bool fall_back() noexcept {
    if (fast_calls_ == 0) return false;
    workload_->fall_back();
    return true;
  }

  /// Counts a group that opens, for 1, or that closes, for -1.
  void count_open_groups(int change) noexcept {
    open_groups_ += change;
    notify_pollers();
  }
  [[nodiscard]] int open_groups() const noexcept { return open_groups_; }
  [[nodiscard]] bool is_idle() const noexcept { return pending_ == passive_waits_ && deferred_.empty(); }
  [[nodiscard]] bool is_stopped() const noexcept { return queue_ == nullptr; }

  // Doing things later.

  /// Has `Workload::expire` called at `deadline`, if not before.
  void watch_deadline(Instant deadline) noexcept {
    next_deadline_ = std::min(next_deadline_, deadline);
    notify_pollers();
  }
  /// Makes sleeping pollers look again, when the lock is released.
  void notify_pollers() noexcept { must_wake_pollers_ = true; }
  void defer(Deferred& work) noexcept {
    deferred_.push_back(work);
    notify_pollers();
  }
  /// Polls `work` until it unlinks itself. Some task must be pending meanwhile.
  void keep_polling(Polled& work) noexcept {
    polled_.push_back(work);
    has_polled_work_moved_ = true;
    notify_pollers();
  }
  /// Runs the deferred work, and returns whether there was any.
  bool run_deferred();
  [[nodiscard]] bool has_deferred() const noexcept { return !deferred_.empty(); }
  /// Destroys `object` when the lock is released, before any task is published.
  void destroy_after_unlock(std::shared_ptr<void> object) noexcept;
  /// Has the loop run a user's hook.
  void post_to_loop(std::function<void()> hook);
  /// The way in for background threads. Null once the scheduler has stopped.
  [[nodiscard]] const std::shared_ptr<PostQueue>& queue() const noexcept { return queue_; }

  // For a call that is being made.

  /// Acts on the control messages that have come, so that the call sees what is already known. It may close groups.
  void catch_up() {
    if (has_news()) read_messages();
  }
  /// Whether `catch_up` has anything to do.
  [[nodiscard]] bool has_news() const noexcept { return queue_ && (queue_->has_work() || has_held_messages_); }
  /// Says whether control messages are waiting for frames that were sent before them, which `catch_up` must then read.
  void set_has_held_messages(bool has_held_messages) noexcept { has_held_messages_ = has_held_messages; }
  /// True for the first call since the last pass, which is sent at once. Later calls share the next pass's write.
  bool take_first_write() noexcept { return !std::exchange(has_written_call_, true); }
  /// A reading of the clock that serves all the calls that finish in one pass.
  TimeSource::Tick tick_of_pass() noexcept {
    return tick_of_pass_ != 0 ? tick_of_pass_ : tick_of_pass_ = time().tick();
  }
  /// `TimeSource::start_of` at `tick`. A long wait may reuse a reading from a millisecond ago, as its slack covers
  /// that.
  Instant start_of(Duration wait, TimeSource::Tick tick) noexcept {
    constexpr TimeSource::Tick about_a_millisecond = 1 << 20;
    if (!time().is_coarse(wait)) return time().now();
    if (tick - coarse_start_tick_ >= about_a_millisecond) {
      coarse_start_ = time().start_of(wait);
      coarse_start_tick_ = tick;
    }
    return coarse_start_;
  }

  // Running out of memory.

  /// Runs `work`, and leaves the world if that runs out of memory. It must not be used inside other work on the world.
  template <class Work>
  void contain(const Work& work) {
    try {
      work();
    } catch (...) {
      on_exception();
    }
  }
  /// What a rank does when it may have lost a frame or a message for want of memory. Every group fails, now and later,
  /// and peers are told why. It needs no memory, and trusts nothing but the lists of what is pending.
  void leave_world() noexcept;
  [[nodiscard]] bool has_left_world() const noexcept { return has_left_world_; }
  /// The failure of everything after `leave_world`.
  [[nodiscard]] const std::shared_ptr<Failure>& shortage() const noexcept { return shortage_; }
  /// A new failure, or `shortage` if there is no memory for one.
  [[nodiscard]] std::shared_ptr<Failure> make_failure(errc code, const char* message) const noexcept;

 private:
  friend class PendingWork;

  void unlock() noexcept {
    tick_of_pass_ = 0;
    const bool is_plain = !has_pollers_to_wake() && !should_yield_ && finished_.empty() && to_destroy_.empty();
    is_plain ? mutex_.unlock() : unlock_and_publish();
  }
  void unlock_and_publish() noexcept;
  /// With no group open, that may also stop the scheduler.
  [[nodiscard]] bool has_pollers_to_wake() const noexcept {
    return must_wake_pollers_ && (may_have_paused_pollers_ || open_groups_ == 0);
  }

  void count_pending(Instant deadline, bool is_short = false) noexcept {
    watch_deadline(deadline);
    (is_short ? has_had_short_call_ : must_end_standby_) = true;
    // A call that wakes the pollers is worth spinning for, even if a receive has been pending all along.
    if (pending_ == 0 || quiet_rounds_ >= spinning_.rounds_before_sleeping) end_wait();
    if (pending_++ == 0) driver_->set_busy(true);
  }
  void uncount_pending() noexcept {
    TUTTI_ASSERT(pending_ > passive_waits_);
    has_written_call_ = false;
    notify_pollers();
    if (--pending_ == 0) driver_->set_busy(false);
  }
  void uncount(Task& task) noexcept;

  void end_wait() noexcept {
    quiet_rounds_ = 0;
    if (extension_.has_started()) [[unlikely]] {
      extension_.end_wait(time().now());
    }
  }
  bool has_spun_enough(Instant now);

  void on_exception();
  void read_messages();
  bool pass();
  bool progress();
  bool run_polled();
  bool expects_polled_work(Instant now) noexcept;
  void run_posted();
  bool poll_round();
  void expire(Instant now);
  bool may_sleep();
  void pause_while_idle(Poller& poller, Instant now) noexcept;
  void wake_pollers() noexcept;
  void stop() noexcept;

  const Spinning spinning_;
  SpinLock mutex_;
  std::unique_ptr<Driver> driver_;
  std::unique_ptr<Workload> workload_;
  std::shared_ptr<PostQueue> queue_ = std::make_shared<PostQueue>();

  std::int64_t pending_ = 0;
  std::int64_t passive_waits_ = 0;
  int open_groups_ = 0;
  Instant next_deadline_ = never;  // No deadline is earlier, though this one may have gone.
  TimeSource::Tick tick_of_pass_ = 0;
  Instant coarse_start_;
  TimeSource::Tick coarse_start_tick_ = 0;
  List<Deferred> deferred_;
  List<Polled> polled_;
  Instant polls_until_;
  bool has_polled_work_moved_ = false;
  std::int64_t fast_calls_ = 0;
  bool has_held_messages_ = false;
  bool has_written_call_ = false;
  bool has_left_world_ = false;
  const std::shared_ptr<Failure> shortage_ = std::make_shared<Failure>(out_of_memory());

  int polls_per_round_ = 1;
  std::int64_t quiet_rounds_ = 0;
  SpinExtension extension_{spinning_};
  bool is_oversubscribed_ = false;
  bool should_yield_ = false;
  bool must_wake_pollers_ = false;
  bool may_have_paused_pollers_ = false;
  List<Poller> sleeping_pollers_;
  List<Poller> idle_pollers_;
  List<Poller> standby_pollers_;  // See `Spinning::standby`.
  List<Poller> resting_pollers_;  // See `Spinning::rests_for_waiters`.
  Instant standby_ends_;
  bool has_had_short_call_ = false;
  bool must_end_standby_ = false;

  TaskQueue finished_;
  TaskQueue held_;
  int holds_ = 0;
  RecycledVector<std::shared_ptr<void>> to_destroy_;

  std::shared_ptr<Scheduler> self_;  // Set in a forked child, so that it is never destroyed there.
  ForkHandler on_fork_;
};

/// Counts as pending work for as long as it lives, for work that is no task. It is made and destroyed under the lock.
class PendingWork {
 public:
  explicit PendingWork(Scheduler& scheduler) noexcept : scheduler_(scheduler) { scheduler.count_pending(never); }
  PendingWork(const PendingWork&) = delete;
  PendingWork& operator=(const PendingWork&) = delete;
  ~PendingWork() { scheduler_.uncount_pending(); }

 private:
  Scheduler& scheduler_;
};

inline Scheduler& scheduler_of(const Task& task) noexcept { return static_cast<Scheduler&>(*task.engine()); }

}  // namespace tutti::runtime
