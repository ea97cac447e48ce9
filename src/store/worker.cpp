#include "store/worker.hpp"

#include "base/raise.hpp"
#include "base/thread.hpp"

namespace tutti::stores {

std::shared_ptr<Worker> Worker::create(std::shared_ptr<detail::Loop> loop) {
  auto worker = std::make_shared<Worker>(std::move(loop));
  if (worker->loop_) worker->loop_->add_client(worker);
  return worker;
}

void Worker::watch_forks() {
  if (is_watching_forks_) return;
  on_fork_.emplace([this] { forget_parent(); });
  is_watching_forks_ = true;
}

/// The parent's threads may have been in the middle of changing these members, so they are replaced and not destroyed.
void Worker::forget_parent() noexcept {
  std::construct_at(&mutex_);
  std::construct_at(&fresh_);
  std::construct_at(&wakeups_);
  std::construct_at(&thread_);
  is_inherited_ = true;
  is_torn_ = pending_ > 0;
  is_watching_forks_ = false;
}

detail::Handle Worker::start(StoreRequest request) {
  const std::lock_guard lock(mutex_);
  if (is_closed_) throw loop_destroyed(request);
  if (is_torn_)
    reject("{}: this process was forked while the store had a call pending, so open it again", request.name);
  watch_forks();
  WaitingCalls::Calls added{{.call = nullptr, .keys = request.keys}};
  const std::shared_ptr<Wakeups> wakeups = wakeups_ ? wakeups_ : std::make_shared<Wakeups>();
  auto call = std::make_unique<StoreCall>(is_inherited_ ? nullptr : loop_, std::move(request), wakeups);
  if (!wakeups_) {
    if (thread_.joinable()) thread_.join();
    thread_ = start_thread("tutti-requests", [self = shared_from_this(), wakeups] { self->run(*wakeups); });
    wakeups_ = wakeups;
  }
  added.front().call = call.get();
  ++pending_;
  fresh_.splice(fresh_.end(), added);
  wakeups_->news.ring();
  return detail::Handle(call.release());
}

/// With no loop to hold it, the worker may be destroyed by its own thread, as the last thing that that does.
void Worker::shut_down() noexcept {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  if (wakeups_) {
    wakeups_->is_closing = true;
    wakeups_->closing.ring();
  }
  std::thread ending = std::move(thread_);
  lock.unlock();
  if (ending.joinable()) ending.get_id() == std::this_thread::get_id() ? ending.detach() : ending.join();
}

bool Worker::take_calls(WaitingCalls::Calls& calls, bool has_waiting_calls) {
  const std::lock_guard lock(mutex_);
  calls.splice(calls.end(), fresh_);
  if (calls.empty() && !has_waiting_calls) wakeups_.reset();
  return wakeups_ != nullptr;
}

void Worker::run(Wakeups& wakeups) noexcept {
  WaitingCalls waiting(wakeups, pending_);
  for (WaitingCalls::Calls fresh; take_calls(fresh, !waiting.empty());) {
    waiting.start(fresh);
    if (!waiting.empty()) waiting.wait();
  }
}

}  // namespace tutti::stores
