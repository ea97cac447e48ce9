#include "work.hpp"

#include "callback_threads.hpp"
#include "errors.hpp"
#include "interpreter.hpp"

namespace tutti::pytorch {
namespace {

/// A future that other threads complete costs about this much in waking them. So its caller first works on the call
/// for as long, unless earlier calls show that the peers are behind.
constexpr std::chrono::microseconds time_before_handing_over(300);

}  // namespace

TorchWork::TorchWork(int rank, c10d::OpType type, const char* title, const std::vector<at::Tensor>& inputs,
                     std::vector<at::Tensor> outputs)
    : c10d::Work(rank, type, title, inputs), outputs_(std::move(outputs)) {}

void TorchWork::start(Started call, std::shared_ptr<CallHistory> history) {
  call_ = std::move(call);
  history_ = std::move(history);
  has_epilogue_ = call_.epilogue != nullptr;
  if (has_epilogue_ || recordFunctionEndCallback_) settle_when_done();
}

void TorchWork::settle_when_done() {
  if (call_.work.is_done()) return settle();
  if (is_watched_.exchange(true)) return;
  CallbackThreads& threads = CallbackThreads::instance();
  auto self = c10::intrusive_ptr<TorchWork>::unsafe_reclaim_from_nonowning(this);
  threads.expect();
  ++history_->watched_calls;
  // This callback runs on the thread that moves the data, and so must not block.
  translating_errors([&] {
    call_.work.on_complete([&threads, held = std::move(self)](const std::exception_ptr& /*failure*/) mutable {
      --held->history_->watched_calls;
      threads.run([work = std::move(held)] { work->settle(); });
    });
  });
}

/// The future comes last, since its callbacks may wait for this very call.
void TorchWork::settle() {
  if (is_settling_.exchange(true)) return;
  std::exception_ptr failure;
  try {
    const std::function<void()> epilogue = std::exchange(call_.epilogue, nullptr);
    translating_errors([&] {
      call_.work.wait();
      const at::AutoDispatchBelowADInplaceOrView without_autograd;
      if (epilogue) epilogue();
    });
  } catch (...) {
    failure = std::current_exception();
  }
  finish(failure);
  std::unique_lock lock(mutex_);
  is_settled_ = true;
  const c10::intrusive_ptr<c10::ivalue::Future> future = future_;
  lock.unlock();
  if (future) complete(*future);
}

void TorchWork::settle_and_wait() {
  settle();
  std::unique_lock lock(mutex_);
  cv_.wait(lock, [this] { return completed_; });
}

void TorchWork::complete(c10::ivalue::Future& future) {
  const std::exception_ptr failure = exception();
  failure ? future.setError(failure) : future.markCompleted(c10::IValue(outputs_));
}

bool TorchWork::isCompleted() {
  if (translating_errors([this] { return call_.work.ready(); })) settle();
  return c10d::Work::isCompleted();
}

bool TorchWork::wait(std::chrono::milliseconds timeout) {
  using Seconds = std::chrono::duration<double>;
  try {
    const Seconds limit = timeout > kNoTimeout ? Seconds(timeout) : Seconds::max();
    if (!translating_errors([&] { return wait_interruptibly(call_.work, limit); })) {
      throw_to_torch(Error(errc::timeout, c10::str("Operation timed out! The wait has lasted ", timeout.count(),
                                                   " ms, and the call goes on")));
    }
  } catch (...) {
    if (!c10d::isP2POp(opType_)) history_->abandon(call_.work);
    throw;
  }
  settle();
  c10d::Work::wait(kNoTimeout);
  std::unique_lock lock(mutex_);
  const c10::intrusive_ptr<c10::ivalue::Future> future = future_;
  lock.unlock();
  if (future) future->wait();  // Another thread may be about to complete it.
  return true;
}

int TorchWork::sourceRank() const {
  TORCH_CHECK(call_.received && call_.work.is_done(), "only a receive that has finished has a source");
  return translating_errors([this] { return call_.received->wait().source; });
}

std::vector<at::Tensor> TorchWork::result() {
  TORCH_CHECK(isCompleted(), "the call has not finished: wait for it before taking its result");
  return outputs_;
}

c10::intrusive_ptr<c10::ivalue::Future> TorchWork::getFuture() {
  std::unique_lock lock(mutex_);
  if (future_) return future_;
  const auto future = future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors());
  const bool was_settled = is_settled_;
  lock.unlock();
  if (was_settled) {
    complete(*future);
  } else {
    if (history_->watched_calls == 0)
      translating_errors([this] { return call_.work.wait_for(time_before_handing_over); });
    settle_when_done();
  }
  return future;
}

}  // namespace tutti::pytorch
