#pragma once

#include <tutti/counters.hpp>

#include "backend/native/exchange.hpp"
#include "engine/directory.hpp"
#include "engine/driver.hpp"
#include "engine/gpu_order.hpp"
#include "engine/monitor.hpp"
#include "engine/quick_calls.hpp"
#include "engine/task.hpp"
#include "engine/time_slice.hpp"
#include "engine/turn_lock.hpp"

namespace tutti::engine {

/// A world's settings that are not per group.
struct Limits {
  std::int64_t max_pending;
  std::int64_t max_object_bytes;
  std::int64_t fusion_bytes;
  std::int64_t trace_calls;
  std::string trace_dir;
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
          engine_.is_disturbed_ || engine_.should_yield_ || engine_.finished_ != nullptr || !engine_.garbage_.empty();
      has_chores ? release_with_chores() : engine_.mutex_.unlock();
    }

   private:
    void release_with_chores() noexcept;

    Engine& engine_;
  };

  explicit Engine(Limits limits, const TimeSource& time = TimeSource())
      : limits_(std::move(limits)),
        time_(time),
        monitor_(*this, limits_.trace_calls, limits_.trace_dir),
        directory_(*this) {}
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  [[nodiscard]] const Limits& limits() const noexcept { return limits_; }
  [[nodiscard]] const TimeSource& time() const noexcept { return time_; }
  [[nodiscard]] Driver* driver() const noexcept { return driver_.get(); }
  [[nodiscard]] QuickCalls& quick_calls() noexcept { return quick_calls_; }

  // These take the lock.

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
  void connect(std::unique_ptr<transport::Network> network);
  void end_start_up();
  /// Aborts and closes every group. The engine stops once their backends have let go.
  void abort_everything(const Error& why);
  /// Gives back every descriptor and thread, if no group is open.
  void stop_if_unused();
  [[nodiscard]] bool is_idle() const noexcept { return pending_ == onlookers && deferred_.empty(); }
  [[nodiscard]] bool is_stopped() const noexcept { return inbox_ == nullptr; }

  [[nodiscard]] const std::shared_ptr<Inbox>& inbox() const noexcept { return inbox_; }
  [[nodiscard]] transport::Network* network() const noexcept { return network_.get(); }
  [[nodiscard]] native::Exchange* exchange() const noexcept { return exchange_.get(); }
  [[nodiscard]] Directory& directory() noexcept { return directory_; }
  [[nodiscard]] GpuOrder& gpu_order() noexcept { return gpu_order_; }
  [[nodiscard]] Monitor& monitor() noexcept { return monitor_; }
  /// No deadline is earlier, though that one may have gone.
  [[nodiscard]] Instant next_deadline() const noexcept { return next_deadline_; }
  /// One reading serves all the calls that finish in a turn.
  TimeSource::Tick tick_of_turn() noexcept { return tick_of_turn_ != 0 ? tick_of_turn_ : tick_of_turn_ = time_.tick(); }
  void add_counters(Counters& counters) const;

  /// Reads any notices that have come, so that a call sees what is already known.
  void catch_up() {
    if (inbox_ && inbox_->has_mail()) turn();
  }

  /// Counts one more piece of pending work, and returns whether it is the only one.
  bool add_pending(Instant deadline) noexcept;
  void remove_pending() noexcept;
  /// The pending work that waits only for mail, and so leaves the engine idle.
  std::int64_t onlookers = 0;
  void watch_deadline(Instant deadline) noexcept;
  /// Makes sleepers look again.
  void disturb() noexcept { is_disturbed_ = true; }
  void defer(Deferred& work) noexcept;

  void finish(Task& task, std::shared_ptr<Failure> failure) noexcept;
  /// Destroys `garbage` when the lock is released, before any task is published.
  void dispose(std::shared_ptr<void> garbage) { garbage_.push_back(std::move(garbage)); }

  /// How many threads are in `wait()`, which the test kit must tell from threads that are busy. It needs no lock.
  std::atomic<int> blocked_waits = 0;

 private:
  transport::ControlHandlers control_handlers();
  void attend(int peer, const std::string& notice);

  bool turn();
  bool exchange_frames();
  void read_mail();
  bool watch_for_work();
  void expire(Instant now);
  bool may_sleep();
  void wake_sleepers() noexcept;

  const Limits limits_;
  const TimeSource time_;
  Monitor monitor_;
  std::unique_ptr<Driver> driver_;

  TurnLock mutex_;

  std::shared_ptr<Inbox> inbox_ = std::make_shared<Inbox>();
  std::unique_ptr<transport::Network> network_;
  std::unique_ptr<native::Exchange> exchange_;
  Directory directory_;
  std::function<void()> cancel_start_;

  std::int64_t pending_ = 0;
  Instant next_deadline_ = never;
  TimeSource::Tick tick_of_turn_ = 0;
  List<Deferred> deferred_;
  QuickCalls quick_calls_{*this};
  GpuOrder gpu_order_{*this};

  int polls_per_round_ = 1;
  int quiet_rounds_ = 0;
  bool is_oversubscribed_ = false;
  bool should_yield_ = false;
  bool is_disturbed_ = false;
  List<Sleeper> sleepers_;
  List<Sleeper> idlers_;

  Task* finished_ = nullptr;
  Task** last_finished_ = &finished_;
  std::vector<std::shared_ptr<void>> garbage_;
};

}  // namespace tutti::engine
