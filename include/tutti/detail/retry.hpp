#pragma once

#include <tutti/export.hpp>

#include <new>

namespace tutti::detail {

/// Gives the heap the memory that Tutti keeps in reserve, or else sleeps for a moment.
TUTTI_API void wait_for_memory() noexcept;

/// Runs `step` until it does not throw `std::bad_alloc`. It is for the few bytes without which a waiter could not be
/// told anything, not even of a failure.
template <class Step>
decltype(auto) retry_while_out_of_memory(const Step& step) {
  while (true) {
    try {
      return step();
    } catch (const std::bad_alloc&) {
      wait_for_memory();
    }
  }
}

/// Marks this thread as posting `subject`. Asio destroys a handler that it has no memory to post, and this lets the
/// handler tell that from the end of its context.
class TUTTI_API PostAttempt {
 public:
  explicit PostAttempt(const void* subject) noexcept;
  PostAttempt(const PostAttempt&) = delete;
  PostAttempt& operator=(const PostAttempt&) = delete;
  ~PostAttempt();

  /// Whether an exception is ending this thread's attempt to post `subject`.
  [[nodiscard]] static bool is_failing(const void* subject) noexcept;

 private:
  const void* subject_;
  int exceptions_before_;
  const PostAttempt* outer_;
};

}  // namespace tutti::detail
