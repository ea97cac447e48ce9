#pragma once

#include <tutti/testing.hpp>

#include <atomic>
#include <mutex>

#include "world/world.hpp"

namespace tutti::testing {

/// What a look at a rank shows.
struct Activity {
  bool is_waiting = true;      ///< In its idle loop or in `wait()`, rather than in the test's own code.
  bool awaits_peers = true;    ///< It has calls pending, none of which will time out soon.
  std::uint64_t movement = 0;  ///< Grows when a call starts, moves or ends.
  std::uint64_t handlers = 0;  ///< How many have run, the test's and Tutti's.
};

/// One rank of a test: its loop and its world. Any thread may use it once it has joined, unless a member says
/// otherwise.
class Rank {
 public:
  /// Begins to join the world.
  Rank(std::unique_ptr<detail::RankLoop> loop, const InitOptions& options);
  /// Blocks until it has joined.
  void finish_joining();

  /// On the rank's own thread: runs the program and the loop, until that is out of work or stopped.
  void run() noexcept;
  /// On the same thread: destroys the loop, and with it what is left of the program and the world.
  void leave() noexcept;

  /// Stops the loop after the handler that it is in. From then on, the rank tells its peers nothing.
  void kill();
  /// After `kill`: aborts its groups, so that a `wait()` returns.
  void interrupt();
  /// Queues a handler, unless the loop has ended.
  void post(std::function<void()> handler);

  /// Looks at the rank, and asks its loop for a heartbeat, for the next look. A timeout under `soon` counts as soon.
  Activity inspect(Duration soon);
  /// What the rank is doing, and its last calls. It follows "rank 2 " in a sentence.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] bool has_left() const noexcept { return has_left_; }
  /// Once `run` has returned: what was thrown, or null.
  [[nodiscard]] const std::exception_ptr& exception() const noexcept { return outcome_.exception; }

 private:
  detail::RankOutcome outcome_;
  std::unique_ptr<detail::RankLoop> loop_;
  Async<Group> joining_;
  std::shared_ptr<runtime::Scheduler> scheduler_;
  runtime::World* world_ = nullptr;

  std::mutex mutex_;  // Keeps the loop from being destroyed while another thread reaches it.
  bool is_leaving_ = false;

  std::atomic<bool> is_killed_ = false;
  std::atomic<bool> has_left_ = false;
  std::atomic<bool> owes_heartbeat_ = false;
  std::atomic<std::uint64_t> handlers_ = 0;
  bool has_just_sent_heartbeat_ = false;
};

}  // namespace tutti::testing
