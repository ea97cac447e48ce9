#include "group/batch_state.hpp"

#include <bit>

#include "async/join.hpp"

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

}  // namespace tutti
