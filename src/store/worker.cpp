#include "store/worker.hpp"

#include <sys/socket.h>

#include <asio/execution_context.hpp>

#include "async/failure.hpp"
#include "base/error_context.hpp"
#include "base/shortage.hpp"
#include "base/thread.hpp"
#include "engine/loop.hpp"
#include "store/backends/deadline.hpp"
#include "store/backends/protocol.hpp"

namespace tutti::stores {
namespace {

/// For finding out why a chore has timed out.
constexpr Duration inquiry_limit = std::chrono::seconds(1);

/// Between rounds of tries, when there is no memory to list what they wait for.
constexpr Duration blind_pause = std::chrono::milliseconds(1);

Error loop_destroyed(const StoreRequest& chore) {
  return {errc::aborted, chore.name + ": the store's event loop was destroyed"};
}

/// A completion finds its executor through its engine. This one has stopped, and serves for nothing else.
std::shared_ptr<runtime::Engine> stopped_engine(const asio::any_io_executor& executor) {
  auto stopped = std::make_shared<runtime::Engine>(runtime::Limits{});
  std::unique_ptr<runtime::LoopDriver> driver = runtime::LoopDriver::create(*stopped, executor, Progress::executor);
  const runtime::Engine::Lock lock(*stopped);
  stopped->begin(std::move(driver), nullptr);
  stopped->end_start_up();
  stopped->stop_if_unused();
  return stopped;
}

/// Holds a context's workers, so that none is destroyed by its own thread or posts to a context that has gone.
class Workers final : public asio::execution_context::service {
 public:
  static inline asio::execution_context::id id;

  explicit Workers(asio::execution_context& context) : service(context) {}

  void add(std::shared_ptr<Worker> worker) {
    const std::lock_guard lock(mutex_);
    std::erase_if(workers_, [](const std::shared_ptr<Worker>& old) { return old.use_count() == 1 && old->is_idle(); });
    workers_.push_back(std::move(worker));
  }

 private:
  void shutdown() override {
    for (const std::shared_ptr<Worker>& worker : workers_) worker->close();
  }

  std::mutex mutex_;
  std::vector<std::shared_ptr<Worker>> workers_;
};

}  // namespace

class Worker::Call final : public detail::Completion {
 public:
  Call(std::shared_ptr<runtime::Engine> home, StoreRequest chore, const std::shared_ptr<const Wakeups>& bells)
      : Completion(std::move(home)), chore_(std::move(chore)), bells_(bells) {
    borrows_ = chore_.can_be_withdrawn;  // That is what makes the last handle call `abandon`.
  }

  [[nodiscard]] Instant deadline() const noexcept { return deadline_; }
  [[nodiscard]] int signal_fd() const noexcept { return signal_.get(); }

  /// Returns true if the call has finished, and may be gone.
  bool advance(Worker& worker, int cancel_fd) noexcept {
    bool has_failed = false;
    try {
      if (worker.is_closed()) throw loop_destroyed(chore_);
      if (is_withdrawn_) raise(errc::aborted, "it was withdrawn");
      if (!try_once(cancel_fd)) {
        if (Clock::now() < deadline_) return false;
        raise(errc::timeout, "");
      }
    } catch (...) {
      has_failed = true;
      spare_failure_->error = explained(caught_error(), worker, cancel_fd);
    }
    chore_ = {};
    signal_ = Descriptor();
    --worker.pending_;
    publish(has_failed ? std::move(spare_failure_) : nullptr);
    return true;
  }

 private:
  bool try_once(int cancel_fd) {
    if (signal_) {
      char reply = not_present;
      if (::recv(signal_.get(), &reply, 1, 0) < 0 && errno == EAGAIN) return false;
      if (reply != all_present) raise(errc::peer_lost, "the server closed the connection");
    }
    Attempt attempt{.patience = {.deadline = deadline_, .cancel_fd = cancel_fd},
                    .was_signalled = static_cast<bool>(std::exchange(signal_, {}))};
    const bool has_finished = chore_.attempt(attempt);
    signal_ = std::move(attempt.signal);
    return has_finished;
  }

  [[nodiscard]] Error explained(const Error& cause, const Worker& worker, int cancel_fd) const noexcept {
    try {
      const bool is_late = cause.code() == errc::timeout && Clock::now() >= deadline_;
      Error error = is_late ? timeout_error(cancel_fd) : in_context(chore_.name, cause);
      // Closing interrupts a try at any point, and then that is the cause whatever the try says.
      if (worker.is_closed()) return loop_destroyed(chore_);
      if (cause.code() != errc::peer_lost || !chore_.owns_server) return error;
      return {errc::exhausted,
              chore_.name + ": its server, in this process, is full or short of memory or descriptors"};
    } catch (const std::bad_alloc&) {
      return out_of_memory();
    }
  }

  [[nodiscard]] Error timeout_error(int cancel_fd) const {
    const Deadline brief{.deadline = Clock::now() + inquiry_limit, .cancel_fd = cancel_fd};
    std::string obstacle = "the store did not answer";
    try {
      if (chore_.obstacle) obstacle = chore_.obstacle(brief);
    } catch (...) {
      // Then that is the obstacle.
    }
    return {errc::timeout,
            fmt::format("{} timed out after {:g} s: {}", chore_.name, seconds_in(chore_.timeout), obstacle)};
  }

  void abandon() noexcept override {
    is_withdrawn_ = true;
    if (const std::shared_ptr<const Wakeups> bells = bells_.lock()) bells->news.ring();
  }

  StoreRequest chore_;
  const Instant deadline_ = after(Clock::now(), chore_.timeout);
  const std::weak_ptr<const Wakeups> bells_;
  Descriptor signal_;
  // Made beforehand, so that failing needs no memory.
  std::shared_ptr<runtime::Failure> spare_failure_ = std::make_shared<runtime::Failure>(out_of_memory());
  std::atomic<bool> is_withdrawn_ = false;
};

std::shared_ptr<Worker> Worker::create(const asio::any_io_executor& executor) {
  if (!executor) reject("the store's executor is null");
  auto worker = std::make_shared<Worker>(executor);
  asio::use_service<Workers>(asio::query(executor, asio::execution::context)).add(worker);
  return worker;
}

Worker::Worker(const asio::any_io_executor& executor) : engine_(stopped_engine(executor)) { watch_forks(); }

void Worker::watch_forks() {
  if (is_watching_forks_) return;
  on_fork_.emplace([this] { forget_parent(); });
  is_watching_forks_ = true;
}

/// The parent's threads may have been in the middle of changing these members, so they are replaced and not destroyed.
void Worker::forget_parent() noexcept {
  std::construct_at(&mutex_);
  std::construct_at(&fresh_);
  std::construct_at(&bells_);
  std::construct_at(&thread_);
  is_inherited_ = true;
  is_torn_ = pending_ > 0;
  is_watching_forks_ = false;
}

detail::Handle Worker::start(StoreRequest chore) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) throw loop_destroyed(chore);
  if (is_torn_) reject("{}: this process was forked while the store had a call pending, so open it again", chore.name);
  watch_forks();
  if (!bells_) {
    if (thread_.joinable()) thread_.join();
    auto bells = std::make_shared<const Wakeups>();
    thread_ = start_thread("tutti-chores", [this, bells] { run(*bells); });
    bells_ = std::move(bells);
  }
  Calls added(1);
  added.front() = new Call(is_inherited_ ? nullptr : engine_, std::move(chore), bells_);
  detail::Handle handle(added.front());
  ++pending_;
  fresh_.splice(fresh_.end(), added);
  bells_->news.ring();
  return handle;
}

bool Worker::is_idle() const {
  const std::lock_guard lock(mutex_);
  return bells_ == nullptr;
}

bool Worker::is_closed() const {
  const std::lock_guard lock(mutex_);
  return is_closed_;
}

void Worker::close() noexcept {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  if (bells_) bells_->closing.ring();
  std::thread ending = std::move(thread_);
  lock.unlock();
  if (ending.joinable()) ending.join();
}

bool Worker::take_calls(Calls& calls) {
  const std::lock_guard lock(mutex_);
  calls.splice(calls.end(), fresh_);
  if (calls.empty()) bells_.reset();
  return !calls.empty();
}

void Worker::run(const Wakeups& bells) noexcept {
  const auto advance = [&](Call* call) { return call->advance(*this, bells.closing.fd()); };
  Backoff backoff;
  for (Calls calls; take_calls(calls);) {
    // An earlier call may be waiting for what a later one has just done.
    if (calls.remove_if(advance) > 0) continue;
    std::vector<pollfd> watched;
    try {
      watched.reserve(calls.size() + 2);
    } catch (const std::bad_alloc&) {
      std::this_thread::sleep_for(blind_pause);
      continue;
    }
    const auto watch = [&](int fd) { watched.push_back({.fd = fd, .events = POLLIN, .revents = 0}); };
    watch(bells.news.fd());
    watch(bells.closing.fd());
    const Instant next_poll = Clock::now() + backoff.next();
    Instant until = never;
    for (const Call* call : calls) {
      if (call->signal_fd() >= 0) watch(call->signal_fd());
      until = std::min({until, call->deadline(), call->signal_fd() >= 0 ? never : next_poll});
    }
    poll_until(watched, until);
    if (bells.news.drain()) backoff = {};
  }
}

}  // namespace tutti::stores
