#include <tutti/batch.hpp>

#include <bit>

#include "async/join.hpp"
#include "group/call_launcher.hpp"

namespace tutti {

void detail::BatchState::reserve() {
  const std::size_t room = std::bit_ceil(handles_.size() + 1);
  handles_.reserve(room);
  operations_.reserve(room);
}

void detail::BatchState::add(runtime::Operation& operation, Handle handle) noexcept {
  handles_.push_back(std::move(handle));
  operations_.push_back(&operation);
}

void detail::BatchState::start() {
  if (!operations_.empty()) runtime::Operation::start(std::exchange(operations_, {}));
}

detail::Handle detail::BatchState::submit() {
  start();
  return runtime::join_from(handles_);
}

/// If a refusal is what ended the batch, peers whose batches were sound must still hear of it.
detail::BatchState::~BatchState() {
  for (runtime::Operation* operation : operations_) {
    if (operation->engine()->is_inherited()) return;
    if (operation->call.signature.counts == Counts::rejected) {
      runtime::Operation::start(std::span(&operation, 1));
    } else {
      operation->discard("the batch was destroyed before it was submitted");
    }
  }
}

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
  return CallLauncher::or_leave(Access::core_of(*this), [this] {
    detail::Handle calls = state_->submit();
    return Work({calls ? std::move(calls) : CallLauncher::finished(*this)});
  });
}

}  // namespace tutti
