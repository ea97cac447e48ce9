#pragma once

#include <tutti/testing.hpp>

#include <asio/io_context.hpp>
#include <atomic>
#include <mutex>
#include <optional>

#include "engine/engine.hpp"

namespace tutti::testing {

/// What a look at a rank shows.
struct Activity {
  bool is_waiting = true;      ///< In its idle loop or in `wait()`, rather than in the test's own code.
  bool awaits_peers = true;    ///< It has calls pending, none of which will time out soon.
  std::uint64_t movement = 0;  ///< Grows when a call starts, moves or ends.
  std::uint64_t handlers = 0;  ///< Of the test's and of Tutti's, that have run.
};

/// One rank of a test: its loop and its world. Any thread may use it once it has joined, unless a member says
/// otherwise.
class Rank {
 public:
  /// Begins to join the world.
  explicit Rank(const InitOptions& options);
  /// Blocks until it has.
  void finish_joining();

  /// On the rank's own thread: runs `program` and the loop, until that is out of work or stopped.
  void live(const Program& program) noexcept;
  /// On the same thread: destroys the loop, and with it what is left of the program and the world.
  void leave() noexcept;

  /// Stops the loop after the handler that it is in. From then on, the rank tells its peers nothing.
  void kill();
  /// After `kill`: aborts its groups, so that a `wait()` returns.
  void interrupt();
  /// Queues a handler, unless the loop has ended.
  void post(std::function<void()> handler);

  /// A timeout under `soon` counts as soon. It also asks the loop for a sign of life, for the next look.
  Activity look(Duration soon);
  /// What it is doing, and its last calls. It follows "rank 2 " in a sentence.
  [[nodiscard]] std::string describe() const;

  [[nodiscard]] bool has_left() const noexcept { return has_left_; }
  /// Once `live` has returned: what was thrown, or null.
  [[nodiscard]] const std::exception_ptr& exception() const noexcept { return exception_; }

 private:
  asio::awaitable<void> perform(const Program* program);

  std::optional<asio::io_context> loop_{std::in_place};
  Async<Group> joining_;
  std::shared_ptr<runtime::Engine> engine_;
  std::exception_ptr exception_;

  std::mutex mutex_;  // Keeps the loop from being destroyed while another thread reaches it.
  bool is_leaving_ = false;

  std::atomic<bool> is_killed_ = false;
  std::atomic<bool> has_returned_ = false;
  std::atomic<bool> has_left_ = false;
  std::atomic<bool> owes_answer_ = false;
  std::atomic<std::uint64_t> handlers_ = 0;
  bool has_just_answered_ = false;
};

}  // namespace tutti::testing
