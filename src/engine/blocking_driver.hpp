#pragma once

#include <list>
#include <optional>

#include "engine/engine.hpp"

namespace tutti::engine {

/// Drives engines from a thread that has nothing else to do, and sleeps when they let it.
class BlockingDriver final : private detail::Waiter {
 public:
  explicit BlockingDriver(std::vector<std::shared_ptr<Engine>> engines);
  BlockingDriver(const BlockingDriver&) = delete;
  BlockingDriver& operator=(const BlockingDriver&) = delete;
  ~BlockingDriver();

  void run_until_done(detail::Completion& awaited);
  void run_until_stopped();

 private:
  struct Seat final : Sleeper {
    Seat(BlockingDriver& owner, std::shared_ptr<Engine> driven) noexcept : driver(owner), engine(std::move(driven)) {}

    void sleep(const std::shared_ptr<Inbox>& watched, Instant deadline) noexcept override;
    void idle() noexcept override;
    void wake() noexcept override { driver.ring(); }

    BlockingDriver& driver;
    std::shared_ptr<Engine> engine;
    std::shared_ptr<Inbox> inbox;
    int descriptor = -1;  // The inbox's.
    Instant until = never;
    bool has_stopped = false;
  };

  /// Returns whether every engine has told it to pause.
  bool drive();
  void sleep();
  void ring() noexcept;
  void notify(const std::shared_ptr<Failure>& failure) noexcept override;

  std::list<Seat> seats_;
  std::mutex mutex_;
  std::optional<Doorbell> doorbell_;  // Made at the first sleep, which most waits never reach.
  bool is_rung_ = false;
  std::atomic<bool> is_notified_ = false;
};

}  // namespace tutti::engine
