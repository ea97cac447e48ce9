#include <map>
#include <mutex>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/runtime.hpp"

namespace tutti::cuda {
namespace {

/// The events that are not in use. None is ever destroyed: that can block, and needs its device to be current. One can
/// be recorded again while a stream still waits for it, since a wait is for the work that it then stood for.
class EventPool {
 public:
  static EventPool& instance() {
    static auto* const pool = new EventPool;
    return *pool;
  }

  /// `device` must be current.
  cudaEvent_t take(int device) {
    std::unique_lock lock(mutex_);
    Events& events = devices_[device];
    if (events.idle.empty()) {
      if (++events.made > events.idle.capacity()) events.idle.reserve(2 * events.made);
      lock.unlock();
      cudaEvent_t event = nullptr;
      check(runtime().cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
      return event;
    }
    cudaEvent_t event = events.idle.back();
    events.idle.pop_back();
    return event;
  }

  void give_back(int device, cudaEvent_t event) noexcept {
    const std::lock_guard lock(mutex_);
    devices_.find(device)->second.idle.push_back(event);
  }

 private:
  struct Events {
    std::vector<cudaEvent_t> idle;  // It has room for all, so that giving one back cannot fail.
    std::size_t made = 0;
  };

  std::mutex mutex_;
  std::map<int, Events> devices_;
};

}  // namespace

Event::Event(Queue queue) {
  const OnDevice current(queue.device);
  if (is_capturing(queue.stream)) raise(errc::unsupported, "calls cannot be captured into a CUDA graph");
  cudaEvent_t event = EventPool::instance().take(queue.device);
  event_.reset(event, [device = queue.device](cudaEvent_t idle) { EventPool::instance().give_back(device, idle); });
  check(runtime().cudaEventRecord(event, queue.stream), "record an event");
}

bool Event::query() const {
  const cudaError_t result = runtime().cudaEventQuery(static_cast<cudaEvent_t>(event_.get()));
  if (result != cudaErrorNotReady) check(result, "finish a stream's work");
  return result == cudaSuccess;
}

void Event::stream_wait(Queue queue) const {
  const OnDevice current(queue.device);
  check(runtime().cudaStreamWaitEvent(queue.stream, static_cast<cudaEvent_t>(event_.get()), 0), "order two streams");
}

void Event::synchronize() const {
  check(runtime().cudaEventSynchronize(static_cast<cudaEvent_t>(event_.get())), "finish a stream's work");
}

}  // namespace tutti::cuda
