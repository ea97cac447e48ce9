#pragma once

#include <tutti/group.hpp>
#include <tutti/loop_ref.hpp>

#include <atomic>
#include <exception>
#include <functional>

namespace tutti::detail {

/// How the program of one rank of a test has ended.
struct RankOutcome {
  std::atomic<bool> has_returned = false;
  std::exception_ptr exception;
};

/// The event loop of one rank of a test, as the compiled test kit sees it. Destroying it destroys the program.
class RankLoop {
 public:
  RankLoop() = default;
  RankLoop(const RankLoop&) = delete;
  RankLoop& operator=(const RankLoop&) = delete;
  virtual ~RankLoop() = default;

  [[nodiscard]] virtual LoopRef loop() const noexcept = 0;
  /// Starts the test's program, and closes `world` after it. An exception stops the loop.
  virtual void spawn(Group world, RankOutcome& outcome) = 0;
  virtual void post(std::function<void()> handler) = 0;
  /// Runs one handler. Returns false if the loop is out of work, or has been stopped.
  virtual bool run_one() = 0;
  virtual void stop() = 0;
};

}  // namespace tutti::detail
