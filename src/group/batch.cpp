#include <tutti/batch.hpp>

#include <bit>

#include "engine/join.hpp"
#include "group/door.hpp"

namespace tutti {

void detail::Staging::reserve() {
  const std::size_t room = std::bit_ceil(handles_.size() + 1);
  handles_.reserve(room);
  operations_.reserve(room);
}

void detail::Staging::add(engine::Operation& operation, Handle handle) noexcept {
  handles_.push_back(std::move(handle));
  operations_.push_back(&operation);
}

void detail::Staging::start() {
  if (!operations_.empty()) engine::Operation::start(std::exchange(operations_, {}));
}

detail::Handle detail::Staging::submit() {
  start();
  return engine::join_from(handles_);
}

/// If a refusal is what ended the batch, peers whose batches were sound must still hear of it.
detail::Staging::~Staging() {
  for (engine::Operation* operation : operations_) {
    if (operation->engine()->is_inherited()) return;
    if (operation->call.signature.counts == Counts::refused) {
      engine::Operation::start(std::span(&operation, 1));
    } else {
      operation->discard("the batch was destroyed before it was submitted");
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
  return Door::or_leave(Door::core_of(*this), [this] {
    detail::Handle calls = staged_->submit();
    return Work({calls ? std::move(calls) : Door::finished(*this)});
  });
}

}  // namespace tutti
