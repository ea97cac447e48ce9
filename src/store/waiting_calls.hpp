#pragma once

#include <list>
#include <map>

#include "store/backends/deadline.hpp"
#include "store/store_call.hpp"

namespace tutti::stores {

/// The calls that a store's worker thread has taken on. It tries each at once, and keeps those that must wait.
///
/// A waiting call is tried again as soon as this store changes one of its keys. All are tried when the server signals,
/// and otherwise at intervals that leave most of the time to new calls. So the work grows in line with the calls.
class WaitingCalls {
 public:
  struct Entry {
    StoreCall* call = nullptr;
    std::shared_ptr<const std::vector<std::string>> keys;
  };
  using Calls = std::list<Entry>;

  /// `pending` is decremented just before each call is published.
  WaitingCalls(Wakeups& wakeups, std::atomic<int>& pending) noexcept : wakeups_(wakeups), pending_(pending) {}

  [[nodiscard]] bool empty() const noexcept { return calls_.empty(); }
  /// Takes `fresh`, and tries each in order.
  void start(Calls& fresh) noexcept;
  /// Sleeps until there is news, or until the waiting calls are due to be tried, which it then does.
  void wait() noexcept;

 private:
  /// Returns whether the call has finished, and left the list.
  bool advance(Calls::iterator entry) noexcept;
  void index(Calls::iterator entry) noexcept;
  void retry_for(const std::string& key) noexcept;
  void retry_all() noexcept;
  void watch(int descriptor) noexcept;
  void poll_by(Instant due) noexcept { next_retry_ = std::min(next_retry_, due); }

  Wakeups& wakeups_;
  std::atomic<int>& pending_;
  Calls calls_;
  std::map<std::pair<std::string_view, const StoreCall*>, Calls::iterator> by_key_;
  std::vector<pollfd> watched_;  // The two doorbells, and then the calls' signals. Some of those may have been closed.
  Backoff backoff_;
  Duration retry_time_{};  // How long the last `retry_all` took.
  Instant next_retry_ = never;
};

}  // namespace tutti::stores
