#pragma once

#include <tutti/device.hpp>
#include <tutti/export.hpp>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <exception>
#include <memory>
#include <utility>
#include <vector>

namespace tutti::runtime {
class ProgressEngine;
struct Failure;
}  // namespace tutti::runtime

namespace tutti::detail {

class Handle;
class Loop;

/// Waits for a `Completion`.
class Waiter {
 public:
  /// Called once, on any thread, with no lock held. `failure` is null on success.
  virtual void notify(const std::shared_ptr<runtime::Failure>& failure) noexcept = 0;

 protected:
  ~Waiter() = default;

 private:
  friend class Completion;
  Waiter* next_ = nullptr;
  Waiter** link_ = nullptr;  // What points to it, while it is subscribed.
};

/// The state of something that finishes once. It lives until it has finished and its last `Handle` has gone.
class TUTTI_API Completion {
 public:
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;
  virtual ~Completion() = default;

  [[nodiscard]] bool is_done() const noexcept { return state_.load(std::memory_order_acquire) == State::done; }

  /// Does a bounded amount of work, and returns `is_done()`.
  bool poll();
  /// Works and spins briefly. False means that the caller should suspend, which it must now and then even if done.
  bool spin();
  /// Works, or sleeps, until done.
  void wait();
  /// Works, or sleeps, until done or until `limit` has passed. Returns `is_done()`.
  bool wait_for(std::chrono::duration<double> limit);

  /// Says that the caller will not work on it, so that a progress thread starts on it at once. If the caller waits on
  /// `running_loop`, that loop polls for a moment first.
  void wake_drivers(const Loop* running_loop = nullptr) noexcept;

  /// Has `waiter` notified at the end. Returns false, and does nothing, if already done.
  bool subscribe(Waiter& waiter) noexcept;
  /// Undoes `subscribe`. Returns false if `waiter` has been notified, or is about to be.
  bool unsubscribe(Waiter& waiter) noexcept;

  /// The failure, once done. Null on success.
  [[nodiscard]] const std::shared_ptr<runtime::Failure>& failure() const noexcept { return failure_; }
  /// The failure as an exception. The user is then taken to know of it.
  [[nodiscard]] std::exception_ptr report_failure() const noexcept;

  void detach() noexcept { is_detached_.store(true, std::memory_order_relaxed); }
  /// Whether it is, or joins, a member of a batch that has not been submitted.
  [[nodiscard]] bool is_staged() const noexcept {
    return is_staged_.load(std::memory_order_relaxed) && is_still_staged();
  }
  /// Whether it was made by the process that forked this one, and so can finish only there.
  [[nodiscard]] bool is_inherited() const noexcept;
  /// Throws if waiting for it could never end: it is staged, or was pending in the process that forked this one.
  void require_started() const;

  /// Makes `stream` wait for the GPU work of this call, and returns what finishes once it does. Null if the stream
  /// must wait for this completion itself.
  virtual Handle order_on_stream(Stream stream);

  /// The engine whose progress finishes this completion. Null if a thread of its own does.
  [[nodiscard]] const std::shared_ptr<runtime::ProgressEngine>& engine() const noexcept { return engine_; }
  /// The loop that runs its handlers by default, which is the engine's unless overridden. May be null.
  [[nodiscard]] virtual Loop* loop() const noexcept;

 protected:
  /// A completion starts with one handle, for `Handle` to adopt. `engine` may be null.
  explicit Completion(std::shared_ptr<runtime::ProgressEngine> engine) noexcept
      : process_(engine ? 0 : this_process()), engine_(std::move(engine)) {}

  /// Finishes, and tells the waiters. Call it with no lock held. The object may be gone afterwards.
  void publish(const std::shared_ptr<runtime::Failure>& failure) noexcept;

  /// The last handle is going before the end. Returns only when borrowed memory is safe.
  virtual void abandon() noexcept {}

  /// Whether its batch has yet to be submitted. It is asked only while `is_staged_` is set.
  [[nodiscard]] virtual bool is_still_staged() const noexcept { return true; }

  /// Records that this cannot finish unless `other` does. Call it before any other thread can see this.
  void depend_on(const Completion& other);

  /// Whether it may touch borrowed memory until it is done, itself or through what it waits for.
  bool borrows_ = false;
  std::atomic<bool> is_staged_ = false;

 private:
  friend class Handle;
  enum class State : std::uint8_t { pending, locked, done };

  static int this_process() noexcept;
  bool wait_until(std::chrono::steady_clock::time_point deadline);
  bool lock() noexcept;
  void unlock() noexcept { state_.store(State::pending, std::memory_order_release); }
  void release() noexcept;

  std::atomic<State> state_ = State::pending;
  std::atomic<bool> is_detached_ = false;
  bool is_orphaned_ = false;
  std::atomic<std::uint32_t> handles_ = 1;
  Waiter* waiters_ = nullptr;
  std::shared_ptr<runtime::Failure> failure_;
  int process_;  // If a thread finishes it or what it depends on, and not an engine: the id of that thread's process.
  std::shared_ptr<runtime::ProgressEngine> engine_;
  std::vector<std::shared_ptr<runtime::ProgressEngine>> other_engines_;  // Those of other worlds that it depends on.
};

/// A counted reference to a `Completion`. A null one stands for something that has succeeded.
class Handle {
 public:
  Handle() noexcept = default;
  explicit Handle(Completion* adopted) noexcept : completion_(adopted) {}
  Handle(const Handle& other) noexcept : completion_(other.completion_) {
    if (completion_ != nullptr) completion_->handles_.fetch_add(1, std::memory_order_relaxed);
  }
  Handle(Handle&& other) noexcept : completion_(std::exchange(other.completion_, nullptr)) {}
  Handle& operator=(Handle other) noexcept {
    std::swap(completion_, other.completion_);
    return *this;
  }
  ~Handle() {
    if (completion_ != nullptr) completion_->release();
  }

  explicit operator bool() const noexcept { return completion_ != nullptr; }
  Completion* operator->() const noexcept { return completion_; }
  Completion& operator*() const noexcept { return *completion_; }

 private:
  Completion* completion_ = nullptr;
};

/// Done when every one of `members` is, with the failure of the first of them that failed.
TUTTI_API Handle join(std::vector<Handle> members);

/// Done when `stream`'s later work will come after `work`.
Handle order_on(const Handle& work, Stream stream);

}  // namespace tutti::detail
