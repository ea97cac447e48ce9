#pragma once

#include <array>
#include <list>
#include <memory_resource>
#include <optional>

#include "engine/engine.hpp"

namespace tutti::runtime {

/// Drives engines from a thread that has nothing else to do, and sleeps when they let it.
class BlockingDriver final : private detail::Waiter {
 public:
  /// `engine` may be null.
  explicit BlockingDriver(const std::shared_ptr<Engine>& engine, std::span<const std::shared_ptr<Engine>> others = {});
  BlockingDriver(const BlockingDriver&) = delete;
  BlockingDriver& operator=(const BlockingDriver&) = delete;
  ~BlockingDriver();

  /// Call one of these, once. `awaited` must outlive the driver.
  void run_until_done(detail::Completion& awaited);
  void run_until_stopped();

 private:
  struct Seat final : Sleeper {
    Seat(BlockingDriver& owner, std::shared_ptr<Engine> driven) noexcept : driver(owner), engine(std::move(driven)) {}

    void sleep(const std::shared_ptr<PostQueue>& watched, Instant deadline) noexcept override;
    void idle() noexcept override;
    void wake() noexcept override { driver.ring(); }

    BlockingDriver& driver;
    std::shared_ptr<Engine> engine;
    std::shared_ptr<PostQueue> inbox;
    int descriptor = -1;  // The inbox's.
    Instant until = never;
    bool has_stopped = false;
  };

  /// Returns whether every engine has told it to pause.
  bool drive();
  void sleep() noexcept;
  void ring() noexcept;
  void notify(const std::shared_ptr<Failure>& failure) noexcept override;

  std::array<std::byte, 512> storage_;  // So that a wait on a few engines needs no heap.
  std::pmr::monotonic_buffer_resource memory_{storage_.data(), storage_.size(), std::pmr::new_delete_resource()};
  std::pmr::list<Seat> seats_{&memory_};
  std::pmr::vector<pollfd> watched_{&memory_};
  detail::Completion* awaited_ = nullptr;
  std::mutex mutex_;
  std::optional<Doorbell> doorbell_;  // Made at the first sleep, which most waits never reach.
  bool is_rung_ = false;
  std::atomic<bool> is_notified_ = false;
};

}  // namespace tutti::runtime
