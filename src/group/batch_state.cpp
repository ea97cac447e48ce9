#include "group/batch_state.hpp"

#include <algorithm>

namespace tutti {
namespace {

runtime::DescribedCall& call_of(const detail::Handle& call) noexcept {
  return static_cast<runtime::DescribedCall&>(*call);
}

}  // namespace

void detail::BatchState::reserve() {
  if (calls_.size() == calls_.capacity()) calls_.reserve(std::max<std::size_t>(2 * calls_.size(), 8));
}

void detail::BatchState::add(Handle call, bool is_fast) noexcept {
  call_of(call).set_staged(true);
  calls_.push_back(std::move(call));
  has_operation_ |= !is_fast;
}

void detail::BatchState::start(runtime::FastCalls& fast_calls) {
  if (!has_operation_ && !staged().empty()) started_ += fast_calls.start(staged());
  if (staged().empty()) return;
  has_operation_ = true;
  RecycledVector<runtime::Operation*> operations;
  operations.reserve(staged().size());
  for (const Handle& call : staged()) operations.push_back(&call_of(call).to_operation());
  for (const Handle& call : staged()) call_of(call).set_staged(false);
  started_ = calls_.size();
  has_operation_ = false;
  runtime::Operation::start(operations);
}

detail::Handle detail::BatchState::submit(runtime::FastCalls& fast_calls) {
  start(fast_calls);
  try {
    Handle joined = runtime::join_from(calls_);
    started_ = 0;
    return joined;
  } catch (...) {
    started_ = calls_.size();
    throw;
  }
}

detail::BatchState::~BatchState() {
  for (const Handle& call : staged()) {
    if (call->engine()->is_inherited()) return;
    call_of(call).discard();
  }
}

}  // namespace tutti
