#include "pending_calls.hpp"

namespace tutti::pytorch {

void PendingCalls::add(const c10::intrusive_ptr<TorchWork>& work) {
  const std::lock_guard lock(mutex_);
  if (!keeps_finished_ && calls_.size() >= prune_at_) {
    std::erase_if(calls_, [](const Call& call) { return call.has_finished(); });
    prune_at_ = (2 * calls_.size()) + 8;
  }
  calls_.push_back(
      {.handle = work->handle(), .has_epilogue = work->has_epilogue(), .work = c10::weak_intrusive_ptr(work)});
}

Started PendingCalls::all(const Work& last) const {
  std::vector<Work> handles;
  std::vector<c10::weak_intrusive_ptr<TorchWork>> with_epilogues;
  {
    const std::lock_guard lock(mutex_);
    for (const Call& call : calls_) {
      if (keeps_finished_ || !call.handle.is_done()) handles.push_back(call.handle);
      if (call.has_epilogue && !call.work.expired()) with_epilogues.push_back(call.work);
    }
  }
  handles.push_back(last);
  Started joined(handles.size() == 1 ? last : when_all(handles));
  if (with_epilogues.empty()) return joined;
  joined.epilogue = [works = std::move(with_epilogues)] {
    for (const c10::weak_intrusive_ptr<TorchWork>& weak : works) {
      if (const c10::intrusive_ptr<TorchWork> work = weak.lock()) work->settle_and_wait();
    }
  };
  return joined;
}

}  // namespace tutti::pytorch
