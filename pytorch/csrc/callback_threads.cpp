#include "callback_threads.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <system_error>
#include <thread>

namespace tutti::pytorch {
namespace {

constexpr std::chrono::seconds longest_idle_time(10);
/// A task that has run this long is taken to be blocked.
constexpr std::chrono::milliseconds longest_task(2);

}  // namespace

/// No instance is destroyed, since its threads are detached, and a forked child's copy may be locked for good.
CallbackThreads& CallbackThreads::instance() {
  static std::atomic<CallbackThreads*> current;
  const pid_t process = ::getpid();
  CallbackThreads* known = current;
  while (known == nullptr || known->process_ != process) {
    auto* made = new CallbackThreads(process);
    if (current.compare_exchange_strong(known, made)) return *made;
    delete made;
  }
  return *known;
}

void CallbackThreads::expect() {
  const std::lock_guard lock(mutex_);
  ++unfinished_;
}

void CallbackThreads::run(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  find_thread();
}

void CallbackThreads::drain(std::chrono::seconds limit) {
  std::unique_lock lock(mutex_);
  is_drained_.wait_for(lock, limit, [this] { return unfinished_ == 0; });
}

/// Sees to it that a thread is on its way to the oldest task. If the system has none to give, a busy one comes later.
void CallbackThreads::find_thread() {
  if (free_threads_ > 0) return has_task_.notify_one();
  try {
    std::thread(&CallbackThreads::serve, this).detach();
    ++threads_;
    ++free_threads_;
  } catch (const std::system_error&) {
    if (threads_ == 0) throw;
  }
}

/// Returns false if the thread should end.
bool CallbackThreads::await_task(std::unique_lock<std::mutex>& lock) {
  while (has_task_.wait_for(lock, longest_idle_time, [this] { return !tasks_.empty(); })) {
    const auto due = last_start_ + longest_task;
    if (free_threads_ == threads_ || std::chrono::steady_clock::now() >= due) return true;
    has_task_.wait_until(lock, due);
  }
  return false;
}

void CallbackThreads::serve() {
  ::pthread_setname_np(::pthread_self(), "tutti-callbacks");
  std::unique_lock lock(mutex_);
  for (bool has_run = false; (has_run && !tasks_.empty()) || await_task(lock); has_run = true) {
    last_start_ = std::chrono::steady_clock::now();
    std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    --free_threads_;
    if (!tasks_.empty()) find_thread();
    lock.unlock();
    std::exchange(task, nullptr)();
    lock.lock();
    ++free_threads_;
    if (--unfinished_ == 0) is_drained_.notify_all();
  }
  --free_threads_;
  --threads_;
}

}  // namespace tutti::pytorch
