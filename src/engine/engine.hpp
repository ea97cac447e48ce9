#pragma once

#include <tutti/counters.hpp>

#include "async/failure.hpp"
#include "async/time_slice.hpp"
#include "base/fork.hpp"
#include "base/spin_lock.hpp"
#include "control/connect.hpp"
#include "engine/copier.hpp"
#include "engine/directory.hpp"
#include "engine/driver.hpp"
#include "engine/failure_tracer.hpp"
#include "engine/gpu_order.hpp"
#include "engine/monitor.hpp"
#include "engine/quick_calls.hpp"
#include "engine/task.hpp"
#include "native/protocol.hpp"

namespace tutti::runtime {

/// A world's settings that are not per group.
struct Limits {
  std::int64_t max_pending;
  std::int64_t max_object_bytes;
  std::int64_t fusion_bytes;
  std::int64_t trace_calls;
  std::string trace_dir;
  Spinning spinning{};
};

/// Drives one rank of one world. Any thread may drive it, one at a time, and it has no thread of its own.
class Engine : public std::enable_shared_from_this<Engine> {
 public:
  static constexpr struct KeepQuickCalls {
  } keep_quick_calls{};

  /// Guards the engine and all its groups. Tasks are published, and the user's objects destroyed, only after it is
  /// released, so nothing that they do can find it held.
  class Lock {
   public:
    explicit Lock(Engine& engine) noexcept : Lock(engine, keep_quick_calls) { engine.quick_calls_.promote(); }
    Lock(Engine& engine, KeepQuickCalls /*tag*/) noexcept : engine_(engine) { engine.mutex_.lock(); }
    Lock(const Lock&) = delete;
    Lock& operator=(const Lock&) = delete;
    ~Lock() {
      engine_.tick_of_turn_ = 0;
      const bool has_chores =
          engine_.is_disturbed_ || engine_.should_yield_ || !engine_.finished_.empty() || !engine_.garbage_.empty();
      has_chores ? release_with_chores() : engine_.mutex_.unlock();
    }

   private:
    void release_with_chores() noexcept;

    Engine& engine_;
  };

  explicit Engine(Limits limits, const TimeSource& time = TimeSource());
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] const Limits& limits() const noexcept { return limits_; }
  [[nodiscard]] const TimeSource& time() const noexcept { return time_; }
  [[nodiscard]] Driver* driver() const noexcept { return driver_.get(); }
  [[nodiscard]] QuickCalls& quick_calls() noexcept { return quick_calls_; }

  /// Whether the process that forked this one made it. It must then not be locked, and it is never destroyed.
  [[nodiscard]] bool is_inherited() const noexcept { return is_inherited_; }
  [[noreturn]] static void reject_inherited();

  // These take the lock.

  /// For a background thread, which takes no turn and publishes nothing. It does not own the lock if it gave up.
  [[nodiscard]] std::unique_lock<SpinLock> borrow_lock(Duration patience) noexcept;
  /// One turn. Returns false if it found nothing to do.
  bool poll();
  /// Takes turns until `awaited` is done, which it returns true for, or until the caller should suspend.
  bool spin(const detail::Completion& awaited);
  /// One slice of work. Returns true if `sleeper` should call again at once; otherwise it has been told to pause.
  bool drive(Sleeper& sleeper);

  // These need it held.

  /// The engine counts as pending work until `end_start_up`, which `cancel` must hurry along.
  void begin(std::unique_ptr<Driver> driver, std::function<void()> cancel);
  /// A fake world has no network.
  void connect(control::Connections connections);
  void end_start_up();
  /// Aborts and closes every group. The engine stops once their backends have let go.
  void abort_everything(const Error& why);
  /// Gives back every descriptor and thread, if no group is open.
  void stop_if_unused();
  [[nodiscard]] bool is_idle() const noexcept { return pending_ == onlookers && deferred_.empty(); }
  [[nodiscard]] bool is_stopped() const noexcept { return inbox_ == nullptr; }

  /// Runs `work`, and leaves the world if that runs out of memory. It must not be used inside other work on the engine.
  template <class Work>
  void contain(const Work& work) {
    try {
      work();
    } catch (...) {
      on_exception();
    }
  }
  /// What a rank does when it may have lost a frame or a notice for want of memory. Every group fails, now and later,
  /// and peers are told why. It needs no memory, and trusts nothing but the lists of what is pending.
  void leave_world() noexcept;
  [[nodiscard]] bool has_left_world() const noexcept { return has_left_world_; }
  /// The failure of everything from then on.
  [[nodiscard]] const std::shared_ptr<Failure>& shortage() const noexcept { return shortage_; }
  /// A new failure, or that one if there is no memory for it.
  [[nodiscard]] std::shared_ptr<Failure> make_failure(errc code, const char* message) const noexcept;

  [[nodiscard]] const std::shared_ptr<PostQueue>& inbox() const noexcept { return inbox_; }
  [[nodiscard]] transport::Network* network() const noexcept { return network_.get(); }
  [[nodiscard]] control::ControlPlane* control() const noexcept { return control_.get(); }
  [[nodiscard]] native::Protocol* exchange() const noexcept { return exchange_.get(); }
  [[nodiscard]] Directory& directory() noexcept { return directory_; }
  [[nodiscard]] GpuOrder& gpu_order() noexcept { return gpu_order_; }
  [[nodiscard]] Monitor& monitor() noexcept { return monitor_; }
  [[nodiscard]] FailureTracer& tracer() noexcept { return tracer_; }
  [[nodiscard]] Copier& copier() noexcept { return copier_; }
  /// No deadline is earlier, though that one may have gone.
  [[nodiscard]] Instant next_deadline() const noexcept { return next_deadline_; }
  /// One reading serves all the calls that finish in a turn.
  TimeSource::Tick tick_of_turn() noexcept { return tick_of_turn_ != 0 ? tick_of_turn_ : tick_of_turn_ = time_.tick(); }
  void add_counters(Counters& counters) const;

  /// Reads any notices that have come, so that a call sees what is already known.
  void catch_up() {
    if (inbox_ && (inbox_->has_mail() || directory_.has_held_departures())) read_news();
  }

  /// True for the first call since the last turn, which goes at once. Later ones wait for the next, and share its
  /// write.
  bool take_first_write() noexcept { return !std::exchange(has_written_call_, true); }

  /// Counts one more piece of pending work.
  void add_pending(Instant deadline) noexcept;
  void remove_pending() noexcept;
  /// The pending work that waits only for mail, and so leaves the engine idle.
  std::int64_t onlookers = 0;
  void watch_deadline(Instant deadline) noexcept;
  /// Makes sleepers look again.
  void disturb() noexcept { is_disturbed_ = true; }
  void defer(Deferred& work) noexcept;

  /// A failure is not published until its trace is on disk, so that the program may then exit.
  void finish(Task& task, std::shared_ptr<Failure> failure) noexcept;
  /// The same, but a success waits for that too.
  void finish_after_traces(Task& task, std::shared_ptr<Failure> failure) noexcept;
  void on_traces_written() noexcept;
  /// Destroys `garbage` when the lock is released, before any task is published.
  void dispose(std::shared_ptr<void> garbage) noexcept;

  /// How many threads are in `wait()`, which the test kit must tell from threads that are busy. It needs no lock.
  std::atomic<int> blocked_waits = 0;

 private:
  control::Handlers control_handlers();
  void attend(int peer, const std::string& notice);

  void on_exception();
  void read_news();
  bool turn();
  bool make_progress();
  bool exchange_frames();
  void read_mail();
  bool watch_for_work();
  void expire(Instant now);
  bool may_sleep();
  void wake_sleepers() noexcept;

  const Limits limits_;
  const TimeSource time_;
  Monitor monitor_;
  FailureTracer tracer_;
  std::unique_ptr<Driver> driver_;

  SpinLock mutex_;

  std::shared_ptr<PostQueue> inbox_ = std::make_shared<PostQueue>();
  // Shared only so that disposing of them needs no memory.
  std::shared_ptr<transport::Network> network_;
  std::shared_ptr<control::ControlPlane> control_;
  std::shared_ptr<native::Protocol> exchange_;
  Directory directory_;
  std::function<void()> cancel_start_;

  std::int64_t pending_ = 0;
  Instant next_deadline_ = never;
  TimeSource::Tick tick_of_turn_ = 0;
  List<Deferred> deferred_;
  QuickCalls quick_calls_{*this};
  GpuOrder gpu_order_{*this};
  Copier copier_;
  bool has_written_call_ = false;
  bool has_left_world_ = false;
  const std::shared_ptr<Failure> shortage_ = std::make_shared<Failure>(out_of_memory());

  int polls_per_round_ = 1;
  int quiet_rounds_ = 0;
  bool is_oversubscribed_ = false;
  bool should_yield_ = false;
  bool is_disturbed_ = false;
  List<Sleeper> sleepers_;
  List<Sleeper> idlers_;

  TaskQueue finished_;
  TaskQueue awaiting_traces_;
  std::vector<std::shared_ptr<void>> garbage_;

  bool is_inherited_ = false;
  std::shared_ptr<Engine> self_;  // Set once it is inherited.
  ForkHandler on_fork_;
};

}  // namespace tutti::runtime
