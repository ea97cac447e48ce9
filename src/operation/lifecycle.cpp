#include "operation/lifecycle.hpp"

#include <algorithm>

namespace tutti::runtime {
namespace {

constexpr std::size_t most_unreported_failures = 64;

bool is_reported(const std::shared_ptr<Failure>& failure) noexcept { return failure->is_reported; }

}  // namespace

void Lifecycle::fail(std::shared_ptr<Failure> failure) noexcept {
  if (!can_fail()) return;
  state_ = state_ == State::open ? State::failed : State::closing_after_failure;
  failure_ = std::move(failure);
}

void Lifecycle::begin_shrinking() noexcept {
  if (state_ == State::failed) state_ = State::shrinking;
}

void Lifecycle::begin_closing() noexcept {
  if (!is_closing()) state_ = state_ == State::open ? State::closing : State::closing_after_failure;
}

void Lifecycle::finish_closing() noexcept {
  if (is_closing()) state_ = State::closed;
}

void Lifecycle::note_failed_call(const std::shared_ptr<Failure>& failure) noexcept {
  if (!unreported_.empty() && unreported_.back() == failure) return;
  std::erase_if(unreported_, is_reported);
  try {
    if (unreported_.size() < most_unreported_failures || failure == failure_) unreported_.push_back(failure);
  } catch (const std::bad_alloc&) {  // There is always space for one, so `close` still has something to throw.
  }
}

std::shared_ptr<Failure> Lifecycle::first_unreported() const noexcept {
  const auto found = std::ranges::find_if_not(unreported_, is_reported);
  return found == unreported_.end() ? nullptr : *found;
}

}  // namespace tutti::runtime
