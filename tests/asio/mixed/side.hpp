#pragma once

#include <tutti/tutti.hpp>

#include <functional>
#include <memory>

namespace tutti::test {

/// An `io_context` of one Asio, for code that knows neither. side.cpp is compiled once for each.
class Side {
 public:
  using Handler = std::function<void(std::exception_ptr, Tensor)>;

  Side() = default;
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  virtual ~Side() = default;

  [[nodiscard]] virtual Async<Group> join(const InitOptions& options) = 0;
  /// Runs the context until it has no work.
  virtual void run() = 0;

  /// Whether `group.executor()` is this context's.
  [[nodiscard]] virtual bool is_executor_of(const Group& group) = 0;
  /// Whether `group.executor()` is the system executor of this side's Asio.
  [[nodiscard]] virtual bool sees_system_executor(const Group& group) = 0;

  /// Awaits `pending` in a coroutine on this context, which then calls `handler`.
  virtual void await(AsyncTensor pending, Handler handler) = 0;
  /// Calls `async_wait`. The handler's type is the same on both sides, so only the binding tells their symbols apart.
  virtual void async_wait(const AsyncTensor& pending, Handler handler) = 0;
};

std::unique_ptr<Side> make_standalone_side();
std::unique_ptr<Side> make_boost_side();

}  // namespace tutti::test
