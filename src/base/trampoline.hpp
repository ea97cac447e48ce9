#pragma once

#include <functional>
#include <list>
#include <new>
#include <utility>

namespace tutti {

/// The calls of `trampoline` that are under way on one thread.
struct Nest {
  static constexpr int max_depth = 16;
  static inline thread_local Nest* current = nullptr;

  int depth = 0;
  std::list<std::function<void()>> queued;
};

/// Runs `work`, which may lead to more of the same: finishing or freeing one link of a chain of operations does that
/// to the next. Deep inside such a chain it queues `work` instead, for the outermost call on this thread to run
/// before it returns, so that no length of chain can overflow the stack.
template <class Work>
void trampoline(Work work) noexcept {
  if (Nest::current == nullptr) {
    Nest outermost;
    Nest::current = &outermost;
    work();
    for (; !outermost.queued.empty(); outermost.queued.pop_front()) std::exchange(outermost.queued.front(), nullptr)();
    Nest::current = nullptr;
    return;
  }
  Nest& nest = *Nest::current;
  if (nest.depth >= Nest::max_depth) {
    try {
      nest.queued.emplace_back(std::move(work));
      return;
    } catch (const std::bad_alloc&) {  // `work` has not been moved yet, and the stack must do.
    }
  }
  ++nest.depth;
  work();  // NOLINT(bugprone-use-after-move)
  --nest.depth;
}

/// Destroys `handles` that way.
template <class Handles>
void release_on_trampoline(Handles handles) noexcept {
  if (!handles.empty()) trampoline([held = std::move(handles)]() mutable { held.clear(); });
}

}  // namespace tutti
