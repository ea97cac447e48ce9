#include <tutti/batch.hpp>

#include "group/door.hpp"

namespace tutti {

void detail::Staging::add(engine::Operation& operation, Handle handle) {
  handles_.push_back(std::move(handle));
  operations_.push_back(&operation);
}

detail::Handle detail::Staging::submit() {
  if (!operations_.empty()) engine::Operation::start(std::exchange(operations_, {}));
  return join(std::exchange(handles_, {}));
}

/// If a refusal is what ended the batch, peers whose batches were sound must still hear of it.
detail::Staging::~Staging() {
  for (engine::Operation* operation : operations_) {
    if (operation->call.signature.counts == Counts::refused) {
      engine::Operation::start(std::span(&operation, 1));
    } else {
      operation->discard(Error(errc::aborted, "the batch was destroyed before it was submitted"));
    }
  }
}

Batch::Batch(std::shared_ptr<detail::GroupCore> core)
    : AllocatingCalls(std::move(core)), staged_(std::make_unique<detail::Staging>()) {
  staging_ = staged_.get();
}

Batch::Batch(Batch&& other) noexcept = default;
Batch::~Batch() = default;

Batch& Batch::operator=(Batch&& other) noexcept {
  staged_ = std::move(other.staged_);  // First, while the old calls' group is still held.
  AllocatingCalls::operator=(std::move(other));
  return *this;
}

Work Batch::submit() {
  Door::core_of(*this);
  detail::Handle calls = staged_->submit();
  return Work({calls ? std::move(calls) : Door::finished(*this)});
}

}  // namespace tutti
