#include "async/thread_loop.hpp"

#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <deque>
#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/error_context.hpp"
#include "base/list.hpp"
#include "base/shortage.hpp"
#include "base/thread.hpp"

namespace tutti::runtime {
namespace {

using detail::Loop;

constexpr Duration pause_after_idling = std::chrono::milliseconds(1);

/// A wait for a descriptor or for a time.
struct LoopWait : Hook<> {
  int descriptor = -1;
  Instant due = never;
  Loop::HandlerPtr handler;
};

/// The handlers and waits of a thread loop. Its thread shares them, since it may outlive the loop.
class Reactor {
 public:
  void post(const Loop::HandlerPtr& handler) {
    const std::lock_guard lock(mutex_);
    ready_.push_back(handler);
    is_urgent_ |= work_ > 0;
    if (sleep_ == Sleep::until_rung) ring();
  }

  void start(LoopWait& wait, Instant due, Loop::HandlerPtr handler) noexcept {
    const std::lock_guard lock(mutex_);
    wait.due = due;
    wait.handler.swap(handler);
    waits_.push_back(wait);
    if (sleep_ != Sleep::none) ring();
  }

  /// Ends `wait`. A wait for a descriptor then runs its handler, and a wait for a time does not.
  void cancel(LoopWait& wait) noexcept {
    Loop::HandlerPtr dropped;  // Destroyed without the mutex.
    const std::lock_guard lock(mutex_);
    if (!wait.is_linked()) return;
    if (wait.descriptor >= 0) {
      make_ready(wait);
      if (sleep_ != Sleep::none) ring();
    } else {
      wait.unlink();
      dropped = std::move(wait.handler);
    }
  }

  void add_work(int change) noexcept {
    const std::lock_guard lock(mutex_);
    work_ += change;
    if (change > 0 && sleep_ == Sleep::pause) ring();
  }

  void stop() noexcept {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
    ring();
  }

  void run() noexcept {
    while (const Loop::HandlerPtr handler = next_handler()) {
      try {
        handler->run();
      } catch (...) {
        std::fprintf(stderr, "tutti: a callback threw: %s\n", caught_error().what());
      }
    }
  }

 private:
  enum class Sleep : std::uint8_t { none, until_rung, pause };

  void ring() noexcept {
    sleep_ = Sleep::none;
    doorbell_.ring();
  }

  void make_ready(LoopWait& wait) noexcept {
    retry_while_out_of_memory([&] { ready_.push_back(std::move(wait.handler)); });
    wait.unlink();
  }

  /// Null once the loop has stopped. Waits are looked at between two rounds of handlers, so that none starves.
  Loop::HandlerPtr next_handler() noexcept {
    std::unique_lock lock(mutex_);
    while (left_in_round_ == 0) {
      if (is_stopping_ && ready_.empty()) return nullptr;
      const bool is_idle = ready_.empty() && waits_.empty();
      if (!waits_.empty() || is_idle) poll(lock, Sleep::until_rung, ready_.empty() ? never : Instant());
      if (is_idle && work_ == 0 && !is_urgent_ && !is_stopping_)
        poll(lock, Sleep::pause, Clock::now() + pause_after_idling);
      is_urgent_ = false;
      left_in_round_ = ready_.size();
    }
    --left_in_round_;
    Loop::HandlerPtr handler = std::move(ready_.front());
    ready_.pop_front();
    return handler;
  }

  /// Sleeps until `until` at the latest, and makes the waits that have ended ready.
  void poll(std::unique_lock<std::mutex>& lock, Sleep kind, Instant until) noexcept {
    watched_.clear();
    watch(doorbell_.fd());
    for (const LoopWait& wait : waits_) {
      if (wait.descriptor >= 0) watch(wait.descriptor);
      until = std::min(until, wait.due);
    }
    sleep_ = kind;
    lock.unlock();
    poll_until(watched_, until);
    lock.lock();
    if (std::exchange(sleep_, Sleep::none) == Sleep::none || watched_.front().revents != 0) {
      std::ignore = doorbell_.drain();
    }
    const Instant now = Clock::now();
    for (auto next = waits_.begin(); next != waits_.end();) {
      LoopWait& wait = *next;
      ++next;
      const auto polled = std::ranges::find(watched_, wait.descriptor, &pollfd::fd);
      if (wait.due <= now || (polled != watched_.end() && polled->revents != 0)) make_ready(wait);
    }
  }

  void watch(int descriptor) noexcept {
    retry_while_out_of_memory([&] { watched_.push_back({.fd = descriptor, .events = POLLIN, .revents = 0}); });
  }

  Doorbell doorbell_;
  std::vector<pollfd> watched_;  // The thread's own.
  std::mutex mutex_;
  std::deque<Loop::HandlerPtr> ready_;
  std::size_t left_in_round_ = 0;
  List<LoopWait> waits_;
  int work_ = 0;
  bool is_urgent_ = false;  // A handler was posted while work was under way, and so is awaited.
  Sleep sleep_ = Sleep::none;
  bool is_stopping_ = false;
};

/// A watch if it has a descriptor, and otherwise a timer.
class ThreadLoopWait final : public Loop::Watch, public Loop::Timer {
 public:
  ThreadLoopWait(std::shared_ptr<Reactor> reactor, int descriptor) noexcept
      : reactor_(std::move(reactor)), descriptor_(descriptor) {
    wait_.descriptor = descriptor_.get();
  }
  ThreadLoopWait(const ThreadLoopWait&) = delete;
  ThreadLoopWait& operator=(const ThreadLoopWait&) = delete;
  ~ThreadLoopWait() override { reactor_->cancel(wait_); }

  void wait_readable(const Loop::HandlerPtr& handler) override { reactor_->start(wait_, never, handler); }
  void wait_until(Instant due, const Loop::HandlerPtr& handler) override { reactor_->start(wait_, due, handler); }
  void cancel() noexcept override { reactor_->cancel(wait_); }

 private:
  std::shared_ptr<Reactor> reactor_;
  Descriptor descriptor_;
  LoopWait wait_;
};

class ThreadLoop final : public Loop {
 public:
  ThreadLoop() = default;
  ThreadLoop(const ThreadLoop&) = delete;
  ThreadLoop& operator=(const ThreadLoop&) = delete;

  /// The last owner may be a handler on the loop's own thread, or a forked child that lacks that thread.
  ~ThreadLoop() override {
    if (!reactor_) return;
    if (process_ != ::getpid()) {
      std::construct_at(&thread_);
      return;
    }
    reactor_->stop();
    thread_.get_id() == std::this_thread::get_id() ? thread_.detach() : thread_.join();
  }

  /// Starts the thread, unless that has been done.
  const std::shared_ptr<Reactor>& reactor() {
    const std::lock_guard lock(mutex_);
    if (!reactor_) {
      auto reactor = std::make_shared<Reactor>();
      thread_ = start_thread("tutti-loop", [reactor] { reactor->run(); });
      process_ = ::getpid();
      reactor_ = std::move(reactor);
    }
    return reactor_;
  }

  void post(const HandlerPtr& handler) override { reactor()->post(handler); }
  std::unique_ptr<Watch> watch(int descriptor) override {
    return std::make_unique<ThreadLoopWait>(reactor(), descriptor);
  }
  std::unique_ptr<Timer> make_timer() override { return std::make_unique<ThreadLoopWait>(reactor(), -1); }
  void begin_work() override { reactor()->add_work(1); }
  void end_work() noexcept override { reactor_->add_work(-1); }
  /// Only its clients own this loop, so it never goes before them.
  void add_client(std::shared_ptr<Client> /*client*/) override {}
  [[nodiscard]] std::string_view kind() const noexcept override { return "thread"; }

 private:
  std::mutex mutex_;
  std::shared_ptr<Reactor> reactor_;  // Set once, when the thread starts.
  std::thread thread_;
  pid_t process_ = 0;
};

}  // namespace

std::shared_ptr<detail::Loop> make_thread_loop() {
  auto loop = std::make_shared<ThreadLoop>();
  loop->reactor();
  return loop;
}

std::shared_ptr<detail::Loop> make_lazy_thread_loop() { return std::make_shared<ThreadLoop>(); }

}  // namespace tutti::runtime
