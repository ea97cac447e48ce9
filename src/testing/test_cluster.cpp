#include "testing/test_cluster.hpp"

#include <tutti/store.hpp>

#include <algorithm>
#include <thread>

#include "base/raise.hpp"

namespace tutti::testing {
namespace {

thread_local TestCluster* current_cluster = nullptr;

/// Whether `exception` may be only the effect of another rank's exception, whose unwinding drops handles and closes
/// groups.
bool is_secondary_error(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    return error.code() == errc::aborted || error.code() == errc::peer_lost;
  } catch (...) {
    return false;
  }
}

}  // namespace

TestCluster::TestCluster(int size, const detail::MakeRankLoop& make_loop, const Options& options)
    : hang_after_(Timeout(options.hang_after).limit().value_or(Duration())), detector_(options) {
  if (size < 1) reject("testing::run: size={} must be at least 1", size);
  InitOptions init = options.init;
  if (init.rank || init.world_size || !init.init_method.empty() || init.store != nullptr) {
    reject("testing::run places the ranks itself: leave rank, world_size, init_method and store unset");
  }
  const Store store = Store::in_memory(no_loop);
  init.store = &store;
  init.world_size = size;
  for (int index = 0; index < size; ++index) {
    init.rank = index;
    ranks_.emplace_back(make_loop(), init);
  }
  for (Rank& rank : ranks_) rank.finish_joining();
}

TestCluster* TestCluster::current() noexcept { return current_cluster; }

void TestCluster::run(const detail::RankScope& scope) {
  std::vector<std::jthread> threads;
  try {
    for (int index = 0; index < std::ssize(ranks_); ++index) {
      threads.emplace_back([&, index] { scope(index, [&] { run_rank(index); }); });
    }
    watch();
  } catch (...) {
    stop();
    throw;
  }
  threads.clear();
  throw_any_failure();
}

void TestCluster::run_rank(int index) noexcept {
  current_cluster = this;
  Rank& rank = ranks_[index];
  rank.run();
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

void TestCluster::watch() {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, DeadlockDetector::interval, [this] { return ended_ == ranks_.size(); })) {
    const bool has_failed = !throwers_.empty() || !stuck_report_.empty();
    lock.unlock();
    has_failed ? stop() : inspect();  // A rank that was in `wait()` may have caught its error and gone on to `shrink`.
    lock.lock();
  }
}

void TestCluster::inspect() {
  // First, since looking at a rank wakes it.
  const bool is_process_asleep = other_threads_sleep();
  Activity all;
  for (Rank& rank : ranks_) {
    const Activity one = rank.inspect(hang_after_);
    all.is_waiting &= one.is_waiting;
    all.awaits_peers &= one.awaits_peers;
    all.movement += one.movement;
    all.handlers += one.handlers;
  }
  const std::optional<std::string> report = detector_.check(all, is_process_asleep);
  if (!report) return;
  stuck_report_ = *report;
  for (std::size_t index = 0; index < ranks_.size(); ++index) {
    stuck_report_ += fmt::format("\n  rank {} {}", index, ranks_[index].describe());
  }
  stop();
}

/// Every loop stops before any call fails, so that no coroutine wakes to an error that the test did not cause.
void TestCluster::stop() {
  for (Rank& rank : ranks_) rank.kill();
  for (Rank& rank : ranks_) rank.interrupt();
}

void TestCluster::throw_any_failure() const {
  if (!stuck_report_.empty()) throw Failure(stuck_report_);
  if (throwers_.empty()) return;
  const auto origin =
      std::ranges::find_if_not(throwers_, [this](int index) { return is_secondary_error(ranks_[index].exception()); });
  const int index = origin == throwers_.end() ? throwers_.front() : *origin;
  try {
    std::rethrow_exception(ranks_[index].exception());
  } catch (const std::exception& error) {
    throw Failure(fmt::format("rank {} of {} threw: {}", index, ranks_.size(), error.what()), std::current_exception());
  }
}

}  // namespace tutti::testing

void tutti::detail::run_ranks(int size, const MakeRankLoop& make_loop, const testing::Options& options,
                              const RankScope& scope) {
  if (!make_loop) reject("testing::run: the program is empty");
  testing::TestCluster(size, make_loop, options).run(scope);
}
