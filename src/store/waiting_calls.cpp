#include "store/waiting_calls.hpp"

#include <algorithm>
#include <bit>

namespace tutti::stores {
namespace {

/// The pause between two rounds of polling is at least this many times as long as a round.
constexpr int pause_per_retry_time = 4;

/// A try that takes longer has waited for a slow backend, which is no reason to poll less often.
constexpr Duration longest_counted_try = std::chrono::microseconds(10);

std::span<const std::string> keys_of(const WaitingCalls::Entry& entry) noexcept {
  return entry.keys ? *entry.keys : std::span<const std::string>();
}

}  // namespace

void WaitingCalls::start(Calls& fresh) noexcept {
  while (!fresh.empty()) {
    const auto entry = fresh.begin();
    calls_.splice(calls_.end(), fresh, entry);
    const Entry started = *entry;  // NOLINT(performance-unnecessary-copy-initialization): `advance` may erase it.
    const bool is_change = !started.call->request().is_read_only;
    if (!advance(entry)) {
      index(entry);
      backoff_ = {};
      if (started.call->signal_fd() < 0)
        poll_by(Clock::now() + std::max(backoff_.next(), pause_per_retry_time * retry_time_));
    } else if (is_change) {
      for (const std::string& key : keys_of(started)) retry_for(key);
    }
  }
}

bool WaitingCalls::advance(Calls::iterator entry) noexcept {
  StoreCall& call = *entry->call;
  if (!call.advance(wakeups_)) {
    if (call.signal_fd() >= 0) watch(call.signal_fd());
    poll_by(call.deadline());
    return false;
  }
  for (const std::string& key : keys_of(*entry)) by_key_.erase({key, &call});
  calls_.erase(entry);
  --pending_;
  call.finish();
  return true;
}

void WaitingCalls::index(Calls::iterator entry) noexcept try {
  // The server tells a call that has a signal of every change.
  if (entry->call->signal_fd() >= 0) return;
  for (const std::string& key : keys_of(*entry)) by_key_.try_emplace({key, entry->call}, entry);
} catch (const std::bad_alloc&) {  // The call is still polled.
}

void WaitingCalls::retry_for(const std::string& key) noexcept {
  auto next = by_key_.lower_bound({key, nullptr});
  while (next != by_key_.end() && next->first.first == key) {
    const auto [waiter, entry] = std::pair(next->first.second, next->second);
    advance(entry);
    next = by_key_.upper_bound({key, waiter});
  }
}

void WaitingCalls::retry_all() noexcept {
  const Instant start = Clock::now();
  watched_.clear();
  next_retry_ = never;
  bool must_poll = false;
  for (auto next = calls_.begin(); next != calls_.end();) {
    const auto entry = next++;
    if (!advance(entry)) must_poll |= entry->call->signal_fd() < 0;
  }
  const Instant end = Clock::now();
  retry_time_ = std::min<Duration>(end - start, std::ssize(calls_) * longest_counted_try);
  if (must_poll) poll_by(end + std::max(backoff_.next(), pause_per_retry_time * retry_time_));
}

void WaitingCalls::watch(int descriptor) noexcept {
  retry_while_out_of_memory([&] {
    watched_.reserve(std::bit_ceil(watched_.size() + 3));
    if (watched_.empty()) watched_.resize(2);
    watched_.push_back({.fd = descriptor, .events = POLLIN, .revents = 0});
  });
}

void WaitingCalls::wait() noexcept {
  std::array<pollfd, 2> doorbells_only{};
  const std::span<pollfd> watched = watched_.empty() ? doorbells_only : std::span(watched_);
  watched[0] = {.fd = wakeups_.news.fd(), .events = POLLIN, .revents = 0};
  watched[1] = {.fd = wakeups_.closing.fd(), .events = POLLIN, .revents = 0};
  poll_until(watched, next_retry_);
  std::ignore = wakeups_.news.drain();
  const bool has_event = std::ranges::any_of(watched.subspan(1), [](const pollfd& one) { return one.revents != 0; });
  if (wakeups_.has_withdrawals.exchange(false) || has_event || Clock::now() >= next_retry_) retry_all();
}

}  // namespace tutti::stores
