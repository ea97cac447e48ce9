#pragma once

#include <tutti/calls.hpp>

#include <atomic>
#include <functional>
#include <mutex>
#include <torch/csrc/distributed/c10d/Work.hpp>

namespace tutti::pytorch {

/// A call that Tutti has started, and what remains to do for it.
struct Started {
  Started(Work started = {}) noexcept : work(std::move(started)) {}
  Started(const Async<Received>& receive) : work(receive.work()), received(receive) {}

  Work work;
  std::optional<Async<Received>> received;
  std::function<void()> epilogue;  ///< Runs once, after `work` has succeeded and before the call counts as finished.
};

/// What the calls of one group know of each other.
class CallHistory {
 public:
  /// Notes a collective whose wait has been interrupted, or has timed out.
  void abandon(const Work& call) {
    const std::lock_guard lock(mutex_);
    if (abandoned_.is_done()) abandoned_ = call;
  }
  [[nodiscard]] bool has_abandoned_call() const {
    const std::lock_guard lock(mutex_);
    return !abandoned_.is_done();
  }

  std::atomic<int> watched_calls = 0;  ///< Unfinished ones that `CallbackThreads` will settle.

 private:
  mutable std::mutex mutex_;
  Work abandoned_;
};

/// PyTorch's handle to a call. Whoever first finds that the call is done *settles* it: a thread that waits for it, or
/// one of `CallbackThreads`. So a call that is only waited for involves no other thread.
class TorchWork final : public c10d::Work {
 public:
  /// `title` is for the profiler, which starts to time the call here.
  TorchWork(int rank, c10d::OpType type, const char* title, const std::vector<at::Tensor>& inputs,
            std::vector<at::Tensor> outputs);

  /// Call it once, before any other member.
  void start(Started call, std::shared_ptr<CallHistory> history);
  [[nodiscard]] const tutti::Work& handle() const noexcept { return call_.work; }
  [[nodiscard]] bool has_epilogue() const noexcept { return has_epilogue_; }
  /// Returns once a call whose `handle` is done has finished. Its failure is left to its own waiters.
  void settle_and_wait();

  bool isCompleted() override;
  bool wait(std::chrono::milliseconds timeout) override;
  [[nodiscard]] int sourceRank() const override;
  std::vector<at::Tensor> result() override;
  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override;

 private:
  void settle_when_done();
  void settle();
  void complete(c10::ivalue::Future& future);

  const std::vector<at::Tensor> outputs_;
  Started call_;
  bool has_epilogue_ = false;
  std::shared_ptr<CallHistory> history_;
  std::atomic<bool> is_watched_ = false;
  std::atomic<bool> is_settling_ = false;
  // These two need `mutex_`.
  bool is_settled_ = false;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

}  // namespace tutti::pytorch
