#include "base/shortage.hpp"

#include <sys/resource.h>

#include <atomic>
#include <chrono>
#include <exception>
#include <thread>
#include <utility>

namespace tutti {
namespace {

/// The reserve's size: what glibc grows its heap by when it must map memory. The block is never written, so takes no
/// pages.
constexpr std::size_t reserve_bytes = 1 << 20;

std::atomic<void*> memory_reserve = nullptr;

thread_local const detail::PostAttempt* current_attempt = nullptr;

[[maybe_unused]] const Error& made_at_load_time = out_of_memory();

}  // namespace

const Error& out_of_memory() noexcept {
  // Never destroyed, since other threads may still run while the process exits.
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): it is first called when the library is loaded.
  static const Error* const error = new Error(errc::exhausted, "this process has run out of memory");
  return *error;
}

void keep_memory_reserve() noexcept {
  if (memory_reserve == nullptr)
    ::operator delete(memory_reserve.exchange(::operator new(reserve_bytes, std::nothrow)));
}

bool release_memory_reserve() noexcept {
  void* block = memory_reserve.exchange(nullptr);
  const bool was_kept = block != nullptr;
  ::operator delete(block);
  return was_kept;
}

std::uint64_t file_size_limit() noexcept {
  rlimit limit{.rlim_cur = RLIM_INFINITY, .rlim_max = RLIM_INFINITY};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

void detail::wait_for_memory() noexcept {
  if (!release_memory_reserve()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

detail::PostAttempt::PostAttempt(const void* subject) noexcept
    : subject_(subject), exceptions_before_(std::uncaught_exceptions()), outer_(std::exchange(current_attempt, this)) {}

detail::PostAttempt::~PostAttempt() { current_attempt = outer_; }

bool detail::PostAttempt::is_failing(const void* subject) noexcept {
  const PostAttempt* attempt = current_attempt;
  return attempt != nullptr && attempt->subject_ == subject && std::uncaught_exceptions() > attempt->exceptions_before_;
}

}  // namespace tutti
