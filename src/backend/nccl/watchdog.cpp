#include "backend/nccl/watchdog.hpp"

#include "base/thread.hpp"

namespace tutti::nccl {
namespace {

constexpr Duration retry_interval = std::chrono::milliseconds(1);
constexpr Duration longest_wait = std::chrono::hours(1);

}  // namespace

Watchdog::Watchdog() : thread_(start_thread("tutti-nccl-stop", [this] { run(); })) {}

Watchdog::~Watchdog() {
  std::unique_lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_one();
  lock.unlock();
  thread_.join();
}

/// The caller has the lock. A later deadline wakes nobody, so a steady stream of launches costs this thread nothing.
void Watchdog::wake_by(Instant time) noexcept {
  if (time >= wakes_at_) return;
  wakes_at_ = time;
  changed_.notify_one();
}

std::shared_ptr<Comm> Watchdog::make_comm(int rank, int size, int device) {
  auto comm = std::make_shared<Comm>(rank, size, device, [this] {
    const std::lock_guard lock(mutex_);
    wake_by(Instant());
  });
  const std::lock_guard lock(mutex_);
  entries_.emplace(comm.get(), Entry{.comm = comm});
  return comm;
}

Watchdog::Watch Watchdog::watch(const Comm& comm, Instant deadline) {
  std::unique_lock lock(mutex_);
  Entry& entry = entries_.at(&comm);
  const auto place = deadlines_.emplace(deadline, &entry);
  ++entry.launches;
  wake_by(comm.has_failed() ? Instant() : deadline);
  lock.unlock();
  return {&entry, [this, place](Entry* watched) noexcept {
            const std::lock_guard guard(mutex_);
            --watched->launches;
            deadlines_.erase(place);
          }};
}

void Watchdog::release(const Comm& comm, std::function<void()> then) {
  const std::lock_guard lock(mutex_);
  entries_.at(&comm).on_freed = std::move(then);
  wake_by(Instant());
}

/// Does what is due for a communicator, without the lock. Returns whether it has been freed.
bool Watchdog::attend(Entry& entry, std::unique_lock<std::mutex>& lock) {
  Comm& comm = *entry.comm;
  const bool is_released = entry.on_freed != nullptr;
  const bool is_overdue = entry.is_overdue;
  // One that has failed with no launch is left alone: NCCL may still be sending what its last kernel wrote.
  if (!is_released && (entry.launches == 0 || !(is_overdue || comm.has_failed()))) return false;
  lock.unlock();
  bool is_done = false;
  try {
    if (is_overdue) comm.fail(Error(errc::timeout, "a call on the GPU was stopped at its deadline"));
    is_done = is_released ? comm.try_to_free(Clock::now()) : comm.try_to_stop(Clock::now());
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): memory or threads ran short, and it tries again.
  }
  if (is_done && is_released) entry.on_freed();
  lock.lock();
  if (!is_done) wake_by(Clock::now() + retry_interval);
  return is_done && is_released;
}

void Watchdog::run() {
  std::unique_lock lock(mutex_);
  while (!is_stopping_) {
    const Instant now = Clock::now();
    if (now < wakes_at_) {
      changed_.wait_for(lock, std::min(wakes_at_ - now, longest_wait));
      continue;
    }
    auto next = deadlines_.begin();
    for (; next != deadlines_.end() && next->first <= now; ++next) next->second->is_overdue = true;
    wakes_at_ = next == deadlines_.end() ? never : next->first;
    for (auto entry = entries_.begin(); entry != entries_.end();) {
      entry = attend(entry->second, lock) ? entries_.erase(entry) : std::next(entry);
    }
  }
}

}  // namespace tutti::nccl
