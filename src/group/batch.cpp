#include <tutti/batch.hpp>

#include "group/call_launcher.hpp"

namespace tutti {

Batch::Batch(std::shared_ptr<detail::GroupCore> core)
    : AllocatingCalls(std::move(core)), state_(std::make_unique<detail::BatchState>()) {
  batch_ = state_.get();
}

Batch::Batch(Batch&& other) noexcept = default;
Batch::~Batch() = default;

Batch& Batch::operator=(Batch&& other) noexcept {
  state_ = std::move(other.state_);  // First, while the old calls' group is still held.
  AllocatingCalls::operator=(std::move(other));
  return *this;
}

Work Batch::submit() {
  return CallLauncher::or_leave_world(Access::core_of(*this), [this] {
    detail::Handle calls = state_->submit(Access::core_of(*this).world.fast_calls());
    return Work({calls ? std::move(calls) : CallLauncher::finished(*this)});
  });
}

}  // namespace tutti
