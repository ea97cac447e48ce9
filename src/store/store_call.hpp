#pragma once

#include <tutti/detail/completion.hpp>
#include <tutti/detail/loop.hpp>

#include <atomic>

#include "async/failure.hpp"
#include "base/shortage.hpp"
#include "store/request.hpp"

namespace tutti::stores {

/// How other threads wake a store's worker thread.
struct Wakeups {
  Doorbell news;     ///< A call has been made or withdrawn.
  Doorbell closing;  ///< It also interrupts a try that is under way.
  std::atomic<bool> has_withdrawals = false;
  std::atomic<bool> is_closing = false;
};

/// The error for a request whose store has lost its event loop.
Error loop_destroyed(const StoreRequest& request);

/// The completion of one request. Only the worker's thread tries it and finishes it.
class StoreCall final : public detail::Completion {
 public:
  /// `loop` is null in a forked child, which cannot use that of its parent.
  StoreCall(std::shared_ptr<detail::Loop> loop, StoreRequest request, const std::shared_ptr<Wakeups>& wakeups);

  [[nodiscard]] const StoreRequest& request() const noexcept { return request_; }
  [[nodiscard]] Instant deadline() const noexcept { return deadline_; }
  /// The socket that says when to try again, or -1 if the call must be polled.
  [[nodiscard]] int signal_fd() const noexcept { return signal_.get(); }

  /// Tries the request. Returns true once it has succeeded or failed, and its functions have been destroyed.
  bool advance(const Wakeups& wakeups) noexcept;
  /// Publishes that outcome. The call may be gone afterwards.
  void finish() noexcept { publish(has_failed_ ? std::exchange(failure_, nullptr) : nullptr); }

 private:
  bool try_once(int cancel_fd);
  [[nodiscard]] Error explained(const Error& cause, const Wakeups& wakeups) const noexcept;
  [[nodiscard]] Error timeout_error(int cancel_fd) const;
  void abandon() noexcept override;
  [[nodiscard]] detail::Loop* loop() const noexcept override { return loop_.get(); }

  const std::shared_ptr<detail::Loop> loop_;
  StoreRequest request_;
  const Instant deadline_ = after(Clock::now(), request_.timeout);
  const std::weak_ptr<Wakeups> wakeups_;
  Descriptor signal_;
  // It is made beforehand, so that failing needs no memory.
  std::shared_ptr<runtime::Failure> failure_ = std::make_shared<runtime::Failure>(out_of_memory());
  bool has_failed_ = false;
  std::atomic<bool> is_withdrawn_ = false;
};

}  // namespace tutti::stores
