#pragma once

#include <functional>
#include <list>
#include <utility>

namespace tutti::engine {

/// Runs `work`, which may lead to more of the same: finishing or freeing one link of a chain of operations does that
/// to the next. Deep inside such a chain it queues `work` instead, for the outermost call on this thread to run
/// before it returns, so that no length of chain can overflow the stack.
inline void unnest(std::function<void()> work) noexcept {
  constexpr int max_depth = 16;
  struct Nest {
    int depth;
    std::list<std::function<void()>> queued;
  };
  static thread_local Nest* nest = nullptr;
  if (nest == nullptr) {
    Nest outermost{.depth = 0, .queued = {}};
    nest = &outermost;
    std::exchange(work, nullptr)();
    for (; !outermost.queued.empty(); outermost.queued.pop_front()) std::exchange(outermost.queued.front(), nullptr)();
    nest = nullptr;
  } else if (nest->depth == max_depth) {
    nest->queued.push_back(std::move(work));
  } else {
    ++nest->depth;
    std::exchange(work, nullptr)();
    --nest->depth;
  }
}

/// Destroys `handles` that way.
template <class Handles>
void release_unnested(Handles handles) noexcept {
  if (!handles.empty()) unnest([held = std::move(handles)]() mutable { held.clear(); });
}

}  // namespace tutti::engine
