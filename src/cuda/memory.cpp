// Allocating, clearing and copying.
#include <map>
#include <mutex>
#include <vector>

#include "cuda/gpu.hpp"
#include "cuda/runtime.hpp"

namespace tutti::cuda {
namespace {

/// How much freed scratch memory a device's pool keeps mapped when a stream is synchronized.
constexpr std::uint64_t kept_scratch_bytes = std::uint64_t{1} << 30U;

/// Lets this thread call CUDA while another stream is being captured, for as long as this lives.
class RelaxedCapture {
 public:
  RelaxedCapture() { check(runtime().cudaThreadExchangeStreamCaptureMode(&mode_), "relax the capture mode"); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { runtime().cudaThreadExchangeStreamCaptureMode(&mode_); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The allocations that are still to be freed on each stream. A free on a stream that is being captured would spoil
/// the graph, so it is put off until the stream is next used: only then is it known to exist.
class Allocations {
 public:
  static Allocations& instance() {
    static auto* const all = new Allocations;
    return *all;
  }

  void add(Queue queue) {
    const std::lock_guard lock(mutex_);
    ++queues_[queue].count;
  }

  /// `data` is one of those that were added, and is used no more.
  void drop(Queue queue, void* data) {
    const std::lock_guard lock(mutex_);
    queues_.at(queue).dropped.push_back(data);
  }

  /// Frees what has been dropped. The device must be current, and the stream not capturing.
  void free_dropped(Queue queue) {
    std::unique_lock lock(mutex_);
    const auto entry = queues_.find(queue);
    if (entry == queues_.end() || entry->second.dropped.empty()) return;
    const std::vector<void*> dropped = std::exchange(entry->second.dropped, {});
    lock.unlock();
    const RelaxedCapture relaxed;
    for (void* data : dropped) {
      // It fails if the context has gone, and the memory with it.
      if (runtime().cudaFreeAsync(data, queue.stream) != cudaSuccess) runtime().cudaGetLastError();
    }
    lock.lock();
    entry->second.count -= std::ssize(dropped);
    if (entry->second.count == 0) queues_.erase(entry);
  }

  std::int64_t count(Queue queue) {
    const std::lock_guard lock(mutex_);
    const auto entry = queues_.find(queue);
    return entry == queues_.end() ? 0 : entry->second.count;
  }

 private:
  struct OnQueue {
    std::int64_t count = 0;  // With those that have been dropped.
    std::vector<void*> dropped;
  };

  std::mutex mutex_;
  std::map<Queue, OnQueue> queues_;
};

/// Memory that `belongs_to_graph` was allocated during a capture, and so may be freed during one.
void release(void* data, Queue queue, bool belongs_to_graph) noexcept try {
  const OnDevice current(queue.device);
  if (belongs_to_graph) return check(runtime().cudaFreeAsync(data, queue.stream), "free memory");
  Allocations::instance().drop(queue, data);
  if (!is_capturing(queue.stream)) Allocations::instance().free_dropped(queue);
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): a destructor has nobody to tell.
}

/// Allocates from `pool`, or from the device's current pool if that is null.
std::shared_ptr<void> allocate_from(cudaMemPool_t pool, std::size_t wanted, Queue queue) {
  const OnDevice current(queue.device);
  const bool belongs_to_graph = is_capturing(queue.stream);
  if (!belongs_to_graph) Allocations::instance().free_dropped(queue);
  void* data = nullptr;
  const std::size_t bytes = std::max<std::size_t>(wanted, 1);
  const cudaError_t result = pool == nullptr ? runtime().cudaMallocAsync(&data, bytes, queue.stream)
                                             : runtime().cudaMallocFromPoolAsync(&data, bytes, pool, queue.stream);
  if (result != cudaSuccess) check(result, fmt::format("allocate {} bytes on cuda:{}", wanted, queue.device));
  if (!belongs_to_graph) Allocations::instance().add(queue);
  return {data, [=](void* memory) noexcept { release(memory, queue, belongs_to_graph); }};
}

/// The default pool unmaps its free memory at every synchronize. It may also make a stream wait for another's free,
/// which can be behind a kernel that waits for a peer.
cudaMemPool_t scratch_pool(int device) {
  static std::mutex mutex;
  static auto* const pools = new std::map<int, cudaMemPool_t>;
  const std::lock_guard lock(mutex);
  if (const auto known = pools->find(device); known != pools->end()) return known->second;
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {.type = cudaMemLocationTypeDevice, .id = device};
  cudaMemPool_t pool = nullptr;
  check(runtime().cudaMemPoolCreate(&pool, &properties), "create a memory pool");
  std::uint64_t threshold = kept_scratch_bytes;
  int may_add_waits = 0;
  check(runtime().cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold), "set up a memory pool");
  check(runtime().cudaMemPoolSetAttribute(pool, cudaMemPoolReuseAllowInternalDependencies, &may_add_waits),
        "set up a memory pool");
  return (*pools)[device] = pool;
}

cudaPointerAttributes attributes_of(const void* data) {
  cudaPointerAttributes attributes{};
  check(runtime().cudaPointerGetAttributes(&attributes, data), "look up a pointer");
  return attributes;
}

}  // namespace

void check_pointer(const void* data, int device) {
  const OnDevice current(device);
  const cudaPointerAttributes attributes = attributes_of(data);
  if (attributes.type == cudaMemoryTypeManaged) return;
  if (attributes.type != cudaMemoryTypeDevice) reject("data {} is not in a GPU's memory", data);
  if (attributes.device != device) reject("data {} is on cuda:{}, not cuda:{}", data, attributes.device, device);
}

bool is_pinned(const void* data) { return attributes_of(data).type == cudaMemoryTypeHost; }

std::shared_ptr<void> allocate(std::size_t bytes, Queue queue) { return allocate_from(nullptr, bytes, queue); }

std::shared_ptr<void> allocate_scratch(std::size_t bytes, Queue queue) {
  return allocate_from(scratch_pool(queue.device), bytes, queue);
}

std::int64_t count_allocations(Queue queue) {
  const OnDevice current(queue.device);
  if (!is_capturing(queue.stream)) Allocations::instance().free_dropped(queue);
  return Allocations::instance().count(queue);
}

std::byte* allocate_pinned(std::size_t bytes) {
  void* data = nullptr;
  check(runtime().cudaHostAlloc(&data, bytes, cudaHostAllocDefault), "pin memory");
  return static_cast<std::byte*>(data);
}

void fill_with_zeros(void* data, std::size_t bytes, Queue queue) {
  const OnDevice current(queue.device);
  check(runtime().cudaMemsetAsync(data, 0, bytes, queue.stream), "clear memory");
}

void copy_rows(const Rows& rows, Queue queue) {
  const OnDevice current(queue.device);
  const auto& [to, from, width, height, to_pitch, from_pitch] = rows;
  check(height == 1 ? runtime().cudaMemcpyAsync(to, from, width, cudaMemcpyDefault, queue.stream)
                    : runtime().cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, cudaMemcpyDefault,
                                                  queue.stream),
        "copy");
}

}  // namespace tutti::cuda
