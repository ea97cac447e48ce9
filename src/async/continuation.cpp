#include <tutti/detail/continuation.hpp>

#include <cerrno>

#include "async/thread_loop.hpp"
#include "base/descriptor.hpp"
#include "base/shortage.hpp"

namespace tutti::detail {

void raise_loop_error(int error_number) {
  errno = error_number;
  raise_errno("watch a descriptor on the event loop");
}

void Continuation::start(const std::shared_ptr<Continuation>& continuation, const Handle& handle) {
  Loop* loop = handle && !handle->is_inherited() ? handle->loop() : nullptr;
  continuation->loop_ =
      loop != nullptr ? loop->shared_from_this() : retry_while_out_of_memory(runtime::make_lazy_thread_loop);
  retry_while_out_of_memory([&] { continuation->loop_->begin_work(); });
  continuation->self_ = continuation;
  if (handle) handle->wake_drivers();
  if (!handle || !handle->subscribe(*continuation)) continuation->notify(nullptr);
}

void Continuation::cancel(const Handle& handle) noexcept {
  if (!handle || !handle->unsubscribe(*this)) return;
  loop_->end_work();
  self_.reset();
}

void Continuation::notify(const std::shared_ptr<runtime::Failure>& /*failure*/) noexcept {
  const Loop::HandlerPtr self = std::move(self_);
  retry_while_out_of_memory([&] { loop_->post(self); });
  loop_->end_work();
}

}  // namespace tutti::detail
