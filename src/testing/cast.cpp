#include "testing/cast.hpp"

#include <tutti/store.hpp>

#include <algorithm>
#include <thread>

#include "base/raise.hpp"

namespace tutti::testing {
namespace {

thread_local Cast* current_cast = nullptr;

/// Whether it may be only the effect of another rank's exception, whose unwinding drops handles and closes groups.
bool is_echo(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error.code() == errc::aborted || error.code() == errc::peer_lost;
  } catch (...) {
    return false;
  }
}

}  // namespace

Cast::Cast(int size, const Options& options)
    : hang_after_(Timeout(options.hang_after).limit().value_or(Duration())), stillness_(options) {
  if (size < 1) reject("testing::run: size={} must be at least 1", size);
  InitOptions init = options.init;
  if (init.rank || init.world_size || !init.init_method.empty() || init.store != nullptr) {
    reject("testing::run places the ranks itself: leave rank, world_size, init_method and store unset");
  }
  asio::io_context store_loop;
  const Store store = Store::in_memory(store_loop.get_executor());
  init.store = &store;
  init.world_size = size;
  for (int index = 0; index < size; ++index) {
    init.rank = index;
    ranks_.emplace_back(init);
  }
  for (Rank& rank : ranks_) rank.finish_joining();
}

Cast* Cast::current() noexcept { return current_cast; }

void Cast::perform(const Program& program, const detail::RankScope& scope) {
  std::vector<std::jthread> threads;
  try {
    for (int index = 0; index < std::ssize(ranks_); ++index) {
      threads.emplace_back([&, index] { scope(index, [&] { live(index, program); }); });
    }
    watch();
  } catch (...) {
    stop();
    throw;
  }
  threads.clear();
  throw_any_failure();
}

void Cast::live(int index, const Program& program) noexcept {
  current_cast = this;
  Rank& rank = ranks_[index];
  rank.live(program);
  if (rank.exception()) {
    {
      const std::lock_guard lock(mutex_);
      throwers_.push_back(index);
    }
    stop();
  }
  rank.leave();
  const std::lock_guard lock(mutex_);
  ++ended_;
  changed_.notify_one();
}

void Cast::watch() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, Stillness::interval, [this] { return ended_ == ranks_.size(); })) {
    const bool has_failed = !throwers_.empty() || !stuck_report_.empty();
    lock.unlock();
    has_failed ? stop() : look();  // A rank that was in `wait()` may have caught its error and gone on to `shrink`.
    lock.lock();
  }
}

void Cast::look() {
  // First, since looking at a rank wakes it.
  const bool is_process_asleep = other_threads_sleep();
  Activity all;
  for (Rank& rank : ranks_) {
    const Activity one = rank.look(hang_after_);
    all.is_waiting &= one.is_waiting;
    all.awaits_peers &= one.awaits_peers;
    all.movement += one.movement;
    all.handlers += one.handlers;
  }
  const std::optional<std::string> verdict = stillness_.judge(all, is_process_asleep);
  if (!verdict) return;
  stuck_report_ = *verdict;
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    stuck_report_ += fmt::format("\n  rank {} {}", index, ranks_[index].describe());
  }
  stop();
}

/// Every loop stops before any call fails, so that no coroutine wakes to an error that the test did not cause.
void Cast::stop() {
  for (Rank& rank : ranks_) rank.kill();
  for (Rank& rank : ranks_) rank.interrupt();
}

void Cast::throw_any_failure() const {
  if (!stuck_report_.empty()) throw Failure(stuck_report_);
  if (throwers_.empty()) return;
  const auto origin =
      std::ranges::find_if_not(throwers_, [this](int index) { return is_echo(ranks_[index].exception()); });
  const int index = origin == throwers_.end() ? throwers_.front() : *origin;
  try {
    std::rethrow_exception(ranks_[index].exception());
  } catch (const std::exception& error) {
    throw Failure(fmt::format("rank {} of {} threw: {}", index, ranks_.size(), error.what()), std::current_exception());
  }
}

}  // namespace tutti::testing

void tutti::detail::run_ranks(int size, const testing::Program& program, const testing::Options& options,
                              const RankScope& scope) {
  if (!program) reject("testing::run: the program is empty");
  testing::Cast(size, options).perform(program, scope);
}
