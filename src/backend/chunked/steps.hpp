#pragma once

#include <coroutine>
#include <memory>

#include "backend/chunked/step.hpp"

namespace tutti::chunked {

/// A generator of steps. Its coroutine does the local work between them.
class Steps {
 public:
  struct promise_type {
    Steps get_return_object() noexcept { return Steps(this); }
    static std::suspend_always initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(const Step& yielded) noexcept {
      step = yielded;
      return {};
    }
    static void return_void() noexcept {}
    static void unhandled_exception() { throw; }

    Step step;
  };

  Steps() = default;

  /// The next step, or null after the last. The one before must have ended.
  const Step* next() {
    const Handle handle = Handle::from_promise(*promise_);
    handle.resume();
    return handle.done() ? nullptr : &promise_->step;
  }

 private:
  using Handle = std::coroutine_handle<promise_type>;
  struct Destroy {
    void operator()(promise_type* promise) const noexcept { Handle::from_promise(*promise).destroy(); }
  };

  explicit Steps(promise_type* promise) noexcept : promise_(promise) {}

  std::unique_ptr<promise_type, Destroy> promise_;
};

}  // namespace tutti::chunked
