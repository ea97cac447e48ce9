#include "scheduler/thread_driver.hpp"

#include "async/blocking_driver.hpp"
#include "base/thread.hpp"

namespace tutti::runtime {
namespace {

class ThreadDriver final : public Driver, private detail::Loop::Handler {
 public:
  explicit ThreadDriver(Scheduler& scheduler) noexcept : scheduler_(scheduler) {}

  void start() override {
    const std::lock_guard lock(mutex_);
    thread_ = start_thread("tutti-progress", [alive = scheduler_.shared_from_this()] { drive_until_stopped(alive); });
    id_ = thread_.get_id();
  }

  /// An Asio context stops when its last work ends, even before `run()` is called. So a handler takes over the work.
  void set_busy(bool is_busy) noexcept override {
    detail::Loop& loop = scheduler_.loop();
    if (is_busy) return retry_while_out_of_memory([&] { loop.begin_work(); });
    if (!has_posted_.exchange(true)) {
      const detail::Loop::HandlerPtr self(scheduler_.shared_from_this(), static_cast<Handler*>(this));
      retry_while_out_of_memory([&] { loop.post(self); });
    }
    loop.end_work();
  }

  void poll_on_loop() noexcept override {
    if (poller_.is_posted.exchange(true)) return;
    const detail::Loop::HandlerPtr poller(scheduler_.shared_from_this(), &poller_);
    retry_while_out_of_memory([&] { scheduler_.loop().post(poller); });
  }

  /// A thread cannot join itself, so if it is the one that stops the scheduler, the loop does that.
  void stop() noexcept override {
    const auto joiner = retry_while_out_of_memory([this] { return std::make_shared<Joiner>(*this); });
    if (!is_own_thread()) return scheduler_.destroy_after_unlock(joiner);
    retry_while_out_of_memory([&] { scheduler_.loop().post(joiner); });
  }

  void join() noexcept override {
    const std::lock_guard lock(mutex_);
    if (thread_.joinable()) thread_.join();
  }

 private:
  /// Joins the thread when the loop runs it, or when any other thread destroys it.
  class Joiner final : public detail::Loop::Handler {
   public:
    explicit Joiner(ThreadDriver& driver) : driver_(driver), alive_(driver.scheduler_.shared_from_this()) {}
    Joiner(const Joiner&) = delete;
    Joiner& operator=(const Joiner&) = delete;
    ~Joiner() {
      if (!driver_.is_own_thread()) driver_.join();
    }

    void run() override { driver_.join(); }

   private:
    ThreadDriver& driver_;
    std::shared_ptr<Scheduler> alive_;
  };

  struct LoopPoller final : detail::Loop::Handler {
    explicit LoopPoller(ThreadDriver& owner) noexcept : driver(owner) {}
    void run() override {
      is_posted = false;
      if (driver.scheduler_.poll_during_standby()) driver.poll_on_loop();
    }

    ThreadDriver& driver;
    std::atomic<bool> is_posted = false;
  };

  void run() override { has_posted_ = false; }

  [[nodiscard]] bool is_own_thread() const noexcept { return std::this_thread::get_id() == id_; }

  Scheduler& scheduler_;
  LoopPoller poller_{*this};
  std::atomic<bool> has_posted_ = false;
  std::mutex mutex_;
  std::thread thread_;
  std::thread::id id_;
};

}  // namespace

std::unique_ptr<Driver> make_thread_driver(Scheduler& scheduler) { return std::make_unique<ThreadDriver>(scheduler); }

}  // namespace tutti::runtime
