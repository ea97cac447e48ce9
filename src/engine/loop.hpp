#pragma once

#include <tutti/detail/asio.hpp>
#include <tutti/options.hpp>

#include <mutex>

#include "engine/engine.hpp"

namespace tutti::runtime {

/// A driver that belongs to a user's executor. Pending work keeps that executor's context running.
class LoopDriver : public Driver {
 public:
  /// Makes the driver for `engine`, and sees to it that the engine stops before the executor's context goes.
  static std::unique_ptr<LoopDriver> create(Engine& engine, const asio::any_io_executor& executor, Progress progress);

  /// Under the engine's lock, once the engine owns it.
  virtual void start() = 0;
  /// The engine has stopped and the context is going: lets go of all that belongs to it. No lock is held.
  virtual void leave_context() noexcept;

  void post(std::function<void()> hook) final;

  /// The system's once the context has gone. Any thread may ask, at any time.
  [[nodiscard]] asio::any_io_executor executor() const;

 protected:
  LoopDriver(Engine& engine, asio::any_io_executor executor) noexcept
      : engine_(engine), executor_(std::move(executor)) {}

  Engine& engine_;
  asio::any_io_executor executor_;  ///< It needs no lock until the engine has stopped.

 private:
  mutable std::mutex executor_mutex_;
};

/// The executor that `engine` was made with, or the system's if that has gone.
asio::any_io_executor executor_of(const Engine& engine);

}  // namespace tutti::runtime
