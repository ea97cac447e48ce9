#include "engine/loop.hpp"

#include <asio/execution_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/steady_timer.hpp>
#include <asio/system_executor.hpp>

#include "base/thread.hpp"
#include "engine/blocking_driver.hpp"

namespace tutti::engine {
namespace {

/// `Progress::executor`: one chain of handlers on the user's executor, each of which does one slice of work.
/// Its Asio objects are touched only under the engine's lock.
class Pump final : public LoopDriver, private Sleeper {
 public:
  Pump(Engine& engine, const asio::any_io_executor& executor)
      : LoopDriver(engine, executor), timer_(std::make_unique<asio::steady_timer>(executor)) {
    Pump::watch(engine.inbox()->descriptor());
  }

  /// A wait on the old one is cancelled, which counts as waking.
  void watch(int descriptor) override {
    Descriptor own = Descriptor::duplicate(descriptor);
    doorbell_ = std::make_unique<asio::posix::stream_descriptor>(executor_, own.get());
    own.release();
  }

  void start() override { run_soon(); }

  void stop() noexcept override {
    doorbell_.reset();
    timer_.reset();
  }

 private:
  void run_soon() {
    asio::post(executor_, [this, alive = engine_.shared_from_this()] { run(); });
  }

  void run() {
    if (engine_.drive(*this)) run_soon();
  }

  void sleep(const std::shared_ptr<Inbox>& /*inbox*/, Instant until) noexcept override {
    is_idle_ = false;
    doorbell_->async_wait(asio::posix::stream_descriptor::wait_read,
                          [this, alive = engine_.shared_from_this()](std::error_code) { run(); });
    if (until == alarm_) return;
    alarm_ = until;
    timer_->expires_at(until);
    timer_->async_wait([this, alive = engine_.shared_from_this()](std::error_code cancelled) {
      if (cancelled) return;
      const Engine::Lock lock(engine_);
      alarm_.reset();
      engine_.disturb();
    });
  }

  void idle() noexcept override {
    is_idle_ = true;
    alarm_.reset();
    if (timer_) timer_->cancel();
  }

  void wake() noexcept override {
    if (!doorbell_) return;
    if (is_idle_) return run_soon();
    asio::error_code ignored;
    std::ignore = doorbell_->cancel(ignored);
  }

  std::unique_ptr<asio::posix::stream_descriptor> doorbell_;
  std::unique_ptr<asio::steady_timer> timer_;
  std::optional<Instant> alarm_;
  bool is_idle_ = false;
};

/// `Progress::thread`.
class ProgressThread final : public LoopDriver {
 public:
  ProgressThread(Engine& engine, const asio::any_io_executor& executor) noexcept : LoopDriver(engine, executor) {}

  void start() override {
    const std::lock_guard lock(mutex_);
    thread_ = start_thread("tutti-progress",
                           [engine = engine_.shared_from_this()] { BlockingDriver({engine}).run_until_stopped(); });
    id_ = thread_.get_id();
  }

  /// A context stops when its last work goes, even before `run()` is called. So a handler takes over from `work_`.
  void set_busy(bool is_busy) noexcept override {
    if (!is_busy && !has_posted_.exchange(true)) {
      asio::post(executor_, [this, alive = engine_.shared_from_this()] { has_posted_ = false; });
    }
    work_ = is_busy ? asio::prefer(executor_, asio::execution::outstanding_work.tracked) : asio::any_io_executor();
  }

  /// A thread cannot join itself, so if it is the one that stops the engine, the executor does that.
  void stop() noexcept override {
    std::shared_ptr<void> joiner(nullptr, [this, alive = engine_.shared_from_this()](void*) { join(); });
    if (std::this_thread::get_id() != id_) return engine_.dispose(std::move(joiner));
    asio::post(executor_, [joins_when_destroyed = std::move(joiner)] {});
  }

  void leave_context() noexcept override {
    join();
    LoopDriver::leave_context();
  }

 private:
  void join() {
    const std::lock_guard lock(mutex_);
    if (thread_.joinable()) thread_.join();
  }

  asio::any_io_executor work_;
  std::atomic<bool> has_posted_ = false;
  std::mutex mutex_;
  std::thread thread_;
  std::thread::id id_;
};

/// Stops a context's engines when it is destroyed. Their waits then fail, and the context destroys those handlers
/// without running them, as it does its own.
class Engines final : public asio::execution_context::service {
 public:
  static inline asio::execution_context::id id;

  explicit Engines(asio::execution_context& context) : service(context) {}

  void add(std::weak_ptr<Engine> engine) {
    const std::lock_guard lock(mutex_);
    std::erase_if(engines_, [](const std::weak_ptr<Engine>& old) { return old.expired(); });
    engines_.push_back(std::move(engine));
  }

 private:
  void shutdown() override {
    for (const std::weak_ptr<Engine>& known : engines_) {
      const std::shared_ptr<Engine> engine = known.lock();
      if (!engine || engine->driver() == nullptr || engine->is_inherited()) continue;
      {
        const Engine::Lock lock(*engine);
        engine->abort_everything(Error(errc::aborted, "a rank's event loop was destroyed while it had calls pending"));
      }
      BlockingDriver({engine}).run_until_stopped();
      static_cast<LoopDriver*>(engine->driver())->leave_context();
    }
  }

  std::mutex mutex_;
  std::vector<std::weak_ptr<Engine>> engines_;
};

}  // namespace

std::unique_ptr<LoopDriver> LoopDriver::create(Engine& engine, const asio::any_io_executor& executor,
                                               Progress progress) {
  std::unique_ptr<LoopDriver> driver;
  if (progress == Progress::thread) {
    driver = std::make_unique<ProgressThread>(engine, executor);
  } else {
    driver = std::make_unique<Pump>(engine, executor);
  }
  asio::use_service<Engines>(asio::query(executor, asio::execution::context)).add(engine.weak_from_this());
  return driver;
}

void LoopDriver::post(std::function<void()> hook) { asio::post(executor_, std::move(hook)); }

asio::any_io_executor executor_of(const Engine& engine) {
  const asio::any_io_executor& executor = static_cast<const LoopDriver*>(engine.driver())->executor();
  return executor ? executor : asio::system_executor();
}

}  // namespace tutti::engine
