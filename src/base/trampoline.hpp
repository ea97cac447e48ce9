#pragma once

#include <functional>
#include <list>
#include <new>
#include <utility>

namespace tutti {

/// The calls of `trampoline` that are under way on one thread.
struct TrampolineState {
  static constexpr int max_depth = 16;
  static inline thread_local TrampolineState* current = nullptr;

  int depth = 0;
  std::list<std::function<void()>> queued;
};

/// Runs `work`, which may lead to more of the same: finishing or freeing one link of a chain of operations does that
/// to the next. Deep inside such a chain it queues `work` instead, for the outermost call on this thread to run
/// before it returns, so that no length of chain can overflow the stack.
template <class Work>
void trampoline(Work work) noexcept {
  if (TrampolineState::current == nullptr) {
    TrampolineState outermost;
    TrampolineState::current = &outermost;
    work();
    for (; !outermost.queued.empty(); outermost.queued.pop_front()) std::exchange(outermost.queued.front(), nullptr)();
    TrampolineState::current = nullptr;
    return;
  }
  TrampolineState& state = *TrampolineState::current;
  if (state.depth >= TrampolineState::max_depth) {
    try {
      state.queued.emplace_back(std::move(work));
      return;
    } catch (const std::bad_alloc&) {  // `work` has not been moved yet, and the stack must do.
    }
  }
  ++state.depth;
  work();  // NOLINT(bugprone-use-after-move)
  --state.depth;
}

/// Destroys `handles` through `trampoline`.
template <class Handles>
void release_on_trampoline(Handles handles) noexcept {
  if (!handles.empty()) trampoline([held = std::move(handles)]() mutable { held.clear(); });
}

}  // namespace tutti
