#include "world/fast_call.hpp"

namespace tutti::runtime {

Operation& FastCall::to_operation() {
  if (operation_) return static_cast<Operation&>(*operation_);
  auto* operation = new Operation(engine(), communicator);
  operation_ = detail::Handle(operation);
  move_to(operation->call);
  operation->site = site;
  operation->timeout = timeout.limit();
  operation->runner_kind = RunnerKind::native;
  operation->number = number;
  operation->began = began;
  operation->result = &received;
  operation->seal();
  operation->subscribe(*this);
  return *operation;
}

void FastCall::discard() noexcept {
  set_staged(false);
  if (operation_) return static_cast<Operation&>(*operation_).discard();
  Scheduler& scheduler = scheduler_of(*this);
  const Scheduler::Lock lock(scheduler);
  scheduler.finish(*this, scheduler.make_failure(errc::aborted, discarded));
}

void FastCall::release_resources() noexcept {
  input.clear();
  output.clear();
}

/// Taking the lock makes an unfinished call fall back. Dropping its operation then waits until the memory is safe.
void FastCall::abandon() noexcept {
  detail::Handle operation;
  const Scheduler::Lock lock(scheduler_of(*this));
  operation = std::move(operation_);
}

}  // namespace tutti::runtime
