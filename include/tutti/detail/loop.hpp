#pragma once

#include <tutti/export.hpp>

#include <chrono>
#include <memory>
#include <string_view>

namespace tutti::detail {

/// All that the compiled library asks of an event loop. Any thread may call it, and it runs no handler inside a call.
/// A member that is not `noexcept` may throw `std::bad_alloc`, and has then done nothing.
class Loop : public std::enable_shared_from_this<Loop> {
 public:
  class Handler {
   public:
    virtual void run() = 0;

   protected:
    ~Handler() = default;
  };
  /// The loop keeps a copy until it has run the handler, or has shut down.
  using HandlerPtr = std::shared_ptr<Handler>;

  /// Waits for one descriptor. One thread uses it at a time, and destroying it cancels its wait.
  class Watch {
   public:
    virtual ~Watch() = default;
    /// Runs `handler` once, when the descriptor is readable or the wait is cancelled.
    virtual void wait_readable(const HandlerPtr& handler) = 0;
    virtual void cancel() noexcept = 0;
  };

  /// Waits for a time. One thread uses it at a time, and destroying it cancels its wait.
  class Timer {
   public:
    virtual ~Timer() = default;
    /// Cancels any earlier wait, and runs `handler` at `due` unless this wait is cancelled first.
    virtual void wait_until(std::chrono::steady_clock::time_point due, const HandlerPtr& handler) = 0;
    virtual void cancel() noexcept = 0;
  };

  /// Something that must stop before the loop does.
  class Client {
   public:
    /// Ends all pending work before it returns. Handlers that it posts are never run.
    virtual void shut_down() noexcept = 0;
    /// Whether it will never use the loop again, so that the loop can drop it.
    [[nodiscard]] virtual bool is_finished() const noexcept = 0;

   protected:
    ~Client() = default;
  };

  Loop() = default;
  Loop(const Loop&) = delete;
  Loop& operator=(const Loop&) = delete;
  virtual ~Loop() = default;

  virtual void post(const HandlerPtr& handler) = 0;
  /// Takes over `descriptor`, unless it throws.
  virtual std::unique_ptr<Watch> watch(int descriptor) = 0;
  virtual std::unique_ptr<Timer> make_timer() = 0;

  /// The loop keeps running from each `begin_work` to its `end_work`, even with no handler to run.
  virtual void begin_work() = 0;
  virtual void end_work() noexcept = 0;

  /// Keeps `client`, and shuts it down if the loop's owner destroys the loop first.
  virtual void add_client(std::shared_ptr<Client> client) = 0;

  /// Names the class of the loop, so that a binding can recognise its own.
  [[nodiscard]] virtual std::string_view kind() const noexcept = 0;
};

/// If this thread is polling for a world on `loop`, has it run `handler` as soon as it stops, which spares a turn of
/// the loop. Only one handler can take that place. Returns whether this one has.
TUTTI_API bool run_after_polling(const Loop* loop, Loop::Handler& handler) noexcept;

/// Throws the `Error` for a loop that could not get or watch a descriptor.
[[noreturn]] TUTTI_API void raise_loop_error(int error_number);

}  // namespace tutti::detail
