#include "store/store_call.hpp"

#include <sys/socket.h>

#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "store/backends/protocol.hpp"

namespace tutti::stores {
namespace {

/// The time that is allowed for finding out why a request has timed out.
constexpr Duration diagnosis_limit = std::chrono::seconds(1);

}  // namespace

Error loop_destroyed(const StoreRequest& request) {
  return {errc::aborted, request.name + ": the store's event loop was destroyed"};
}

StoreCall::StoreCall(std::shared_ptr<detail::Loop> loop, StoreRequest request, const std::shared_ptr<Wakeups>& wakeups)
    : Completion(nullptr), loop_(std::move(loop)), request_(std::move(request)), wakeups_(wakeups) {
  borrows_ = request_.is_read_only;  // That is what makes the last handle call `abandon`.
}

bool StoreCall::advance(const Wakeups& wakeups) noexcept {
  try {
    if (wakeups.is_closing) throw loop_destroyed(request_);
    if (is_withdrawn_) raise(errc::aborted, "it was withdrawn");
    if (!try_once(wakeups.closing.fd())) {
      if (Clock::now() < deadline_) return false;
      raise(errc::timeout, "");
    }
  } catch (...) {
    has_failed_ = true;
    failure_->error = explained(caught_error(), wakeups);
  }
  request_ = {};
  signal_ = Descriptor();
  return true;
}

bool StoreCall::try_once(int cancel_fd) {
  if (signal_) {
    char reply = not_present;
    if (::recv(signal_.get(), &reply, 1, 0) < 0 && errno == EAGAIN) return false;
    if (reply != all_present) raise(errc::peer_lost, "the server closed the connection");
  }
  Attempt attempt{.limit = {.deadline = deadline_, .cancel_fd = cancel_fd},
                  .was_signalled = static_cast<bool>(std::exchange(signal_, {}))};
  const bool has_finished = request_.attempt(attempt);
  signal_ = std::move(attempt.signal);
  return has_finished;
}

Error StoreCall::explained(const Error& cause, const Wakeups& wakeups) const noexcept {
  try {
    const bool is_late = cause.code() == errc::timeout && Clock::now() >= deadline_;
    Error error = is_late ? timeout_error(wakeups.closing.fd()) : in_context(request_.name, cause);
    // Closing interrupts a try at any point, and then that is the cause whatever the try says.
    if (wakeups.is_closing) return loop_destroyed(request_);
    if (cause.code() != errc::peer_lost || !request_.owns_server) return error;
    return {errc::exhausted,
            request_.name + ": its server, in this process, is full or short of memory or descriptors"};
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

Error StoreCall::timeout_error(int cancel_fd) const {
  const Deadline brief{.deadline = Clock::now() + diagnosis_limit, .cancel_fd = cancel_fd};
  std::string cause = "the store did not answer";
  try {
    if (request_.stall_cause) cause = request_.stall_cause(brief);
  } catch (...) {  // The store does not answer, as the message already says.
  }
  return {errc::timeout,
          fmt::format("{} timed out after {:g} s: {}", request_.name, seconds_in(request_.timeout), cause)};
}

void StoreCall::abandon() noexcept {
  is_withdrawn_ = true;
  if (const std::shared_ptr<Wakeups> wakeups = wakeups_.lock()) {
    wakeups->has_withdrawals = true;
    wakeups->news.ring();
  }
}

}  // namespace tutti::stores
