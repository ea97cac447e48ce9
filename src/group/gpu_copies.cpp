// Copies between the host and a GPU.
#include <tutti/cuda.hpp>

#include <condition_variable>
#include <list>
#include <map>

#include "async/failure.hpp"
#include "base/error_context.hpp"
#include "base/raise.hpp"
#include "base/thread.hpp"
#include "cuda/host_copier.hpp"
#include "tensor/geometry.hpp"
#include "tensor/gpu_copy.hpp"

namespace tutti::cuda {
namespace {

/// One copy. It belongs to no world, and the thread of its device does it once nothing is in its way.
class Copy final : public detail::Completion {
 public:
  Copy(const Output& to, const Input& from)
      : Completion(nullptr),
        to_(to.unfinished()),
        from_(from.unfinished()),
        producers_(detail::join({to.producer(), from.producer()})),
        ready_(queue_of(on_gpu())) {
    if (producers_) depend_on(*producers_);
    borrows_ |= to_.is_borrowed() || from_.is_borrowed();
  }

  [[nodiscard]] int device() const noexcept { return on_gpu().device().index; }

  /// Returns whether the copy has finished, and it may then be gone. `copier` is null if `start_error` is not.
  bool try_to_run(HostCopier* copier, const std::optional<Error>& start_error) noexcept {
    std::shared_ptr<runtime::Failure> failure;
    try {
      if (start_error) throw Error(*start_error);
      if (is_abandoned_) throw Error(errc::aborted, "the last handle of a copy of borrowed memory was dropped");
      if (producers_ && !producers_->is_done()) return false;
      if (producers_) failure = producers_->failure();
      if (!failure && !ready_.query()) return false;
      if (!failure) run(*copier);
    } catch (...) {
      failure = std::make_shared<runtime::Failure>(caught_error());
    }
    to_ = from_ = Tensor();
    producers_ = {};
    publish(failure);
    return true;
  }

 private:
  [[nodiscard]] const Tensor& on_gpu() const noexcept { return to_.device().type == DeviceType::cuda ? to_ : from_; }

  /// A strided tensor on the host is gathered or scattered there, which is far quicker.
  void run(HostCopier& copier) const {
    const bool is_upload = &on_gpu() == &to_;
    const Tensor from = is_upload ? from_.contiguous() : from_;
    const Tensor to = is_upload || to_.is_contiguous() ? to_ : Tensor::empty(to_.shape(), to_.dtype());
    try {
      for_each_copy(to, from, [&](const Rows& rows) { copier.add(rows, is_upload); });
      copier.finish();
    } catch (...) {
      copier.reset();
      throw;
    }
    if (to.data() != to_.data()) to_.copy_from(to);
  }

  void abandon() noexcept override {
    is_abandoned_ = true;
    wait();
  }

  Tensor to_;
  Tensor from_;
  detail::Handle producers_;
  Event ready_;
  std::atomic<bool> is_abandoned_ = false;
};

/// A thread for each device that has had a copy, since one to or from ordinary host memory blocks. It polls, so that a
/// copy which must wait holds up no other.
class CopyThread {
 public:
  static CopyThread& of(int device) {
    static std::mutex mutex;
    static std::map<int, CopyThread> threads;
    const std::lock_guard lock(mutex);
    return threads.try_emplace(device, device).first->second;
  }

  explicit CopyThread(int device) : thread_(start_thread("tutti-copy", [this, device] { run(device); })) {}
  CopyThread(const CopyThread&) = delete;
  CopyThread& operator=(const CopyThread&) = delete;

  ~CopyThread() {
    add(nullptr);
    thread_.join();
  }

  /// Gives the thread a copy, or tells it to stop if `copy` is null.
  void add(Copy* copy) {
    const std::lock_guard lock(mutex_);
    fresh_.push_back(copy);
    changed_.notify_one();
  }

 private:
  void run(int device) {
    constexpr Duration shortest_pause = std::chrono::microseconds(10);
    constexpr Duration longest_pause = std::chrono::milliseconds(1);
    std::unique_ptr<HostCopier> copier;
    std::optional<Error> start_error;
    try {
      adopt_thread(device);
      copier = std::make_unique<HostCopier>(device);
    } catch (const Error& error) {
      start_error = error;
    }
    std::list<Copy*> waiting;
    for (Duration pause = shortest_pause;; pause = std::min(pause * 5 / 4, longest_pause)) {
      std::unique_lock lock(mutex_);
      const auto has_fresh = [this] { return !fresh_.empty(); };
      waiting.empty() ? changed_.wait(lock, has_fresh) : void(changed_.wait_for(lock, pause, has_fresh));
      if (has_fresh()) pause = shortest_pause;
      if (has_fresh() && fresh_.back() == nullptr) return;
      waiting.splice(waiting.end(), fresh_);
      lock.unlock();
      std::erase_if(waiting, [&](Copy* copy) { return copy->try_to_run(copier.get(), start_error); });
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<Copy*> fresh_;
  std::thread thread_;
};

}  // namespace

Work copy(const Output& to, const Input& from) {
  const Tensor& sink = to.unfinished();
  const Tensor& source = from.unfinished();
  if (std::minmax({sink.device().type, source.device().type}) != std::pair(DeviceType::cpu, DeviceType::cuda)) {
    reject("cuda::copy: one tensor must be on the host and one on a GPU, but they are on {} and {}; use copy_from",
           sink.device(), source.device());
  }
  check_copy(sink, source, "cuda::copy");
  auto started = std::make_unique<Copy>(to, from);
  CopyThread::of(started->device()).add(started.get());
  return Work({detail::Handle(started.release())});
}

AsyncTensor to_device(const Input& host, Device device, Stream stream) {
  if (device.type != DeviceType::cuda) reject("to_device: {} is not a GPU", device);
  const Tensor result = Tensor::empty(host.unfinished().shape(), host.unfinished().dtype(), device, stream);
  return {copy(result, host), result};
}

AsyncTensor to_host(const Input& tensor) {
  const Tensor result = Tensor::empty(tensor.unfinished().shape(), tensor.unfinished().dtype());
  return {copy(result, tensor), result};
}

}  // namespace tutti::cuda
