#include "scheduler/loop_driver.hpp"

#include <optional>

namespace tutti::runtime {
namespace {

/// A turn of a `LoopDriver` on this thread.
struct Turn {
  static inline thread_local Turn* current = nullptr;

  explicit Turn(const detail::Loop& on) noexcept : loop(&on), outer(std::exchange(current, this)) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { current = outer; }

  const detail::Loop* loop;
  Turn* outer;
  detail::Loop::Handler* next = nullptr;
};

/// Its watch and its timer are touched only under the scheduler's lock.
class LoopDriver final : public Driver, private Poller {
 public:
  explicit LoopDriver(Scheduler& scheduler) : scheduler_(scheduler), timer_(scheduler.loop().make_timer()) {
    LoopDriver::watch(scheduler.queue()->poll_fd());
  }

  void start() override { drive_soon(); }

  /// A wait on the old descriptor is cancelled, which counts as waking.
  void watch(int descriptor) override {
    Descriptor copy = Descriptor::duplicate(descriptor);
    watch_ = scheduler_.loop().watch(copy.get());
    copy.release();
  }

  void stop() noexcept override {
    watch_.reset();
    timer_.reset();
  }

 private:
  template <void (LoopDriver::*member)()>
  struct Handler final : detail::Loop::Handler {
    explicit Handler(LoopDriver& owner) noexcept : driver(owner) {}
    void run() override { (driver.*member)(); }

    LoopDriver& driver;
  };

  /// A handler on the loop keeps the scheduler, and so this driver, alive.
  detail::Loop::HandlerPtr share(detail::Loop::Handler& handler) const noexcept {
    return {scheduler_.shared_from_this(), &handler};
  }

  void drive() {
    if (detail::Loop::Handler* next = take_turn()) next->run();
  }

  /// Returns the handler of a wait that has ended meanwhile, or null.
  detail::Loop::Handler* take_turn() {
    Turn turn(scheduler_.loop());  // NOLINT(misc-const-correctness): `run_after_polling` writes to it.
    if (scheduler_.drive(*this)) drive_soon();
    return turn.next;
  }

  void drive_soon() noexcept {
    retry_while_out_of_memory([this] { scheduler_.loop().post(share(drive_)); });
  }

  void on_alarm() {
    const Scheduler::Lock lock(scheduler_);
    alarm_.reset();
    scheduler_.notify_pollers();
  }

  void sleep(const std::shared_ptr<PostQueue>& /*queue*/, Instant until) noexcept override {
    TUTTI_ASSERT(watch_ != nullptr);
    is_idle_ = false;
    retry_while_out_of_memory([this] { watch_->wait_readable(share(drive_)); });
    if (std::exchange(alarm_, until) == until) return;
    retry_while_out_of_memory([&] { timer_->wait_until(until, share(on_alarm_)); });
  }

  void idle(bool has_stopped) noexcept override {
    is_idle_ = true;
    alarm_.reset();
    if (!has_stopped) timer_->cancel();
  }

  void wake() noexcept override {
    if (watch_) is_idle_ ? drive_soon() : watch_->cancel();
  }

  Scheduler& scheduler_;
  Handler<&LoopDriver::drive> drive_{*this};
  Handler<&LoopDriver::on_alarm> on_alarm_{*this};
  std::unique_ptr<detail::Loop::Timer> timer_;
  std::unique_ptr<detail::Loop::Watch> watch_;  // Null once the scheduler has stopped.
  std::optional<Instant> alarm_;                // When the timer is due, if it is waiting.
  bool is_idle_ = false;
};

}  // namespace

std::unique_ptr<Driver> make_loop_driver(Scheduler& scheduler) { return std::make_unique<LoopDriver>(scheduler); }

}  // namespace tutti::runtime

bool tutti::detail::run_after_polling(const Loop* loop, Loop::Handler& handler) noexcept {
  runtime::Turn* turn = runtime::Turn::current;
  if (turn == nullptr || turn->loop != loop || turn->next != nullptr) return false;
  turn->next = &handler;
  return true;
}
