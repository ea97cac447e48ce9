#pragma once

#include <array>
#include <list>
#include <memory_resource>
#include <optional>

#include "async/progress_engine.hpp"

namespace tutti::runtime {

/// Drives engines from a thread that has nothing else to do, and sleeps when they let it. It serves for one run.
class BlockingDriver final : private detail::Waiter {
 public:
  using EnginePtr = std::shared_ptr<ProgressEngine>;

  /// Drives `engine`, which may be null, and `others`.
  explicit BlockingDriver(const EnginePtr& engine, std::span<const EnginePtr> others = {});
  BlockingDriver(const BlockingDriver&) = delete;
  BlockingDriver& operator=(const BlockingDriver&) = delete;
  ~BlockingDriver();

  /// Returns when `awaited` is done, or at `deadline`. `awaited` must outlive the driver.
  void run_until_done(detail::Completion& awaited, Instant deadline);
  /// Returns when every engine has stopped.
  void run_until_stopped();

 private:
  struct EngineEntry final : Poller {
    EngineEntry(BlockingDriver& owner, EnginePtr driven) noexcept : driver(owner), engine(std::move(driven)) {}

    void sleep(const std::shared_ptr<PostQueue>& watched, Instant deadline) noexcept override;
    void idle(bool is_stopped) noexcept override;
    void wake() noexcept override { driver.ring(); }
    [[nodiscard]] bool is_waiter() const noexcept override { return true; }

    BlockingDriver& driver;
    EnginePtr engine;
    std::shared_ptr<PostQueue> queue;  // Keeps `descriptor` open.
    int descriptor = -1;
    Instant until = never;
    bool has_stopped = false;
  };

  /// Drives each engine once. Returns whether all have told this thread to pause.
  bool drive();
  void sleep(Instant deadline) noexcept;
  void ring() noexcept;
  void notify(const std::shared_ptr<Failure>& failure) noexcept override;

  const TimeSource time_;
  std::array<std::byte, 512> storage_;  // So that a wait on a few engines needs no heap.
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size(), std::pmr::new_delete_resource()};
  std::pmr::list<EngineEntry> entries_{&memory_};
  std::pmr::vector<pollfd> watched_{&memory_};
  detail::Completion* awaited_ = nullptr;
  std::mutex mutex_;
  std::optional<Doorbell> doorbell_;  // Made at the first sleep, which most waits never reach.
  bool is_rung_ = false;
  std::atomic<bool> is_notified_ = false;
};

/// Drives `engine` from this thread until it has stopped.
void drive_until_stopped(const std::shared_ptr<ProgressEngine>& engine) noexcept;

}  // namespace tutti::runtime
