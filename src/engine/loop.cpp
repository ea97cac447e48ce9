#include "engine/loop.hpp"

#include <asio/execution_context.hpp>
#include <asio/posix/stream_descriptor.hpp>
#include <asio/steady_timer.hpp>
#include <asio/system_executor.hpp>
#include <cerrno>

#include "async/blocking_driver.hpp"
#include "base/shortage.hpp"
#include "base/thread.hpp"
#include "engine/pump.hpp"

namespace tutti::runtime {
namespace {

void drive_until_stopped(const std::shared_ptr<Engine>& engine) {
  retry_while_out_of_memory([&] { BlockingDriver(engine).run_until_stopped(); });
}

/// Returns what `make` does. Asio has its own exception for a descriptor that it cannot get or watch.
auto with_own_errors(const auto& make) {
  try {
    return make();
  } catch (const Error&) {
    throw;
  } catch (const asio::system_error& error) {
    errno = error.code().value();
    raise_errno("watch a descriptor on the event loop");
  }
}

/// `Progress::executor`. Its Asio objects are touched only under the engine's lock.
class ExecutorDriver final : public LoopDriver, private Pump::Loop {
 public:
  ExecutorDriver(Engine& engine, const asio::any_io_executor& executor)
      : LoopDriver(engine, executor), timer_(std::make_unique<asio::steady_timer>(executor)) {
    ExecutorDriver::watch(engine.inbox()->descriptor());
  }

  /// A wait on the old one is cancelled, which counts as waking.
  void watch(int descriptor) override {
    Descriptor own = Descriptor::duplicate(descriptor);
    doorbell_ = with_own_errors([&] { return std::make_unique<asio::posix::stream_descriptor>(executor_, own.get()); });
    own.release();
  }

  void start() override { run_soon(); }

  void stop() noexcept override {
    pump_.stop();
    doorbell_.reset();
    timer_.reset();
  }

 private:
  void run_soon() noexcept override {
    retry_while_out_of_memory(
        [this] { asio::post(executor_, [this, alive = engine_.shared_from_this()] { pump_.run(); }); });
  }

  void run_when_readable() noexcept override {
    retry_while_out_of_memory([this] {
      doorbell_->async_wait(asio::posix::stream_descriptor::wait_read,
                            [this, alive = engine_.shared_from_this()](std::error_code) { pump_.run(); });
    });
  }

  void cancel_wait() noexcept override {
    asio::error_code ignored;
    std::ignore = doorbell_->cancel(ignored);
  }

  void set_alarm(Instant due) noexcept override {
    timer_->expires_at(due);
    retry_while_out_of_memory([this] {
      timer_->async_wait([this, alive = engine_.shared_from_this()](std::error_code cancelled) {
        if (!cancelled) pump_.on_alarm();
      });
    });
  }

  void cancel_alarm() noexcept override { timer_->cancel(); }

  Pump pump_{engine_, *this};
  std::unique_ptr<asio::posix::stream_descriptor> doorbell_;
  std::unique_ptr<asio::steady_timer> timer_;
};

/// `Progress::thread`.
class ProgressThread final : public LoopDriver {
 public:
  ProgressThread(Engine& engine, const asio::any_io_executor& executor) noexcept : LoopDriver(engine, executor) {}

  void start() override {
    const std::lock_guard lock(mutex_);
    thread_ = start_thread("tutti-progress", [engine = engine_.shared_from_this()] { drive_until_stopped(engine); });
    id_ = thread_.get_id();
  }

  /// A context stops when its last work goes, even before `run()` is called. So a handler takes over from `work_`.
  void set_busy(bool is_busy) noexcept override {
    if (!is_busy && !has_posted_.exchange(true)) {
      retry_while_out_of_memory(
          [this] { asio::post(executor_, [this, alive = engine_.shared_from_this()] { has_posted_ = false; }); });
    }
    retry_while_out_of_memory([&] {
      work_ = is_busy ? asio::prefer(executor_, asio::execution::outstanding_work.tracked) : asio::any_io_executor();
    });
  }

  /// A thread cannot join itself, so if it is the one that stops the engine, the executor does that.
  void stop() noexcept override {
    const auto make_joiner = [this] { return std::make_shared<Joiner>(*this); };
    if (is_own_thread()) return retry_while_out_of_memory([&] { asio::post(executor_, [joiner = make_joiner()] {}); });
    const std::shared_ptr<Joiner> joiner =
        retry_while_out_of_memory(make_joiner);  // Not to be destroyed under the lock.
    retry_while_out_of_memory([&] { engine_.dispose(joiner); });
  }

  void leave_context() noexcept override {
    join();
    LoopDriver::leave_context();
  }

 private:
  /// Joins the thread when any other destroys it.
  class Joiner {
   public:
    explicit Joiner(ProgressThread& driver) : driver_(driver), alive_(driver.engine_.shared_from_this()) {}
    Joiner(const Joiner&) = delete;
    Joiner& operator=(const Joiner&) = delete;
    ~Joiner() {
      if (!driver_.is_own_thread()) driver_.join();
    }

   private:
    ProgressThread& driver_;
    std::shared_ptr<Engine> alive_;
  };

  [[nodiscard]] bool is_own_thread() const noexcept { return std::this_thread::get_id() == id_; }

  void join() noexcept {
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
        retry_while_out_of_memory([&] {
          engine->abort_everything(
              Error(errc::aborted, "a rank's event loop was destroyed while it had calls pending"));
        });
      }
      drive_until_stopped(engine);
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
    driver = with_own_errors([&] { return std::make_unique<ExecutorDriver>(engine, executor); });
  }
  asio::use_service<Engines>(asio::query(executor, asio::execution::context)).add(engine.weak_from_this());
  return driver;
}

void LoopDriver::leave_context() noexcept {
  const std::lock_guard lock(executor_mutex_);
  executor_ = nullptr;
}

asio::any_io_executor LoopDriver::executor() const {
  const std::lock_guard lock(executor_mutex_);
  return executor_ ? executor_ : asio::system_executor();
}

void LoopDriver::post(std::function<void()> hook) {
  const std::lock_guard lock(executor_mutex_);
  if (executor_) retry_while_out_of_memory([&] { asio::post(executor_, hook); });
}

asio::any_io_executor executor_of(const Engine& engine) {
  return static_cast<const LoopDriver*>(engine.driver())->executor();
}

}  // namespace tutti::runtime
