// The stand-in's CUDA runtime. Its device addresses are ones that the host cannot read.
#include <cuda_runtime_api.h>
#include <pthread.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <utility>

#include "gpu/stand_in/machine.hpp"

struct CUevent_st {  // NOLINT(readability-identifier-naming)
  int device;
  std::shared_ptr<stand_in::OneShotEvent> recorded;
};

struct CUmemPoolHandle_st {  // NOLINT(readability-identifier-naming)
  int device;
  bool keeps_memory = false;
  bool may_add_dependencies = true;
};

namespace stand_in {
namespace {

constexpr int most_devices = 64;
constexpr std::uintptr_t first_address = std::uintptr_t{1} << 60U;
constexpr std::size_t most_entries = 1024;

struct Allocation {
  int device;
  std::size_t bytes;
  std::shared_ptr<std::byte[]> data;  // Null until its stream gets there.
};

/// All the stand-in's devices and memory. Never destroyed, since streams may outlive `main`.
struct Machine {
  std::array<Gpu, most_devices> gpus;
  std::mutex mutex;
  std::map<std::uintptr_t, Allocation> allocations;
  std::uintptr_t next_address = first_address;
  std::map<const std::byte*, std::size_t, std::greater<>> pinned;
  std::deque<CUmemPoolHandle_st> pools;
  std::atomic<int> blocking_captures = 0;
};

Machine& machine() {
  static auto* const one = new Machine;
  return *one;
}

thread_local int chosen = -1;

int current() { return std::max(chosen, 0); }
int devices() { return setting("STAND_IN_DEVICES", 8); }
bool is_on_gpu(const void* address) { return reinterpret_cast<std::uintptr_t>(address) >= first_address; }

/// The allocation that has `address`, and the offset into it. The caller has locked the machine.
std::pair<Allocation*, std::size_t> find(const void* address) {
  const auto at = reinterpret_cast<std::uintptr_t>(address);
  auto next = machine().allocations.upper_bound(at);
  if (next == machine().allocations.begin()) return {};
  --next;
  return {at - next->first < next->second.bytes ? &next->second : nullptr, at - next->first};
}

bool is_pinned(const void* address) {
  const std::lock_guard lock(machine().mutex);
  const auto* at = static_cast<const std::byte*>(address);
  const auto block = machine().pinned.lower_bound(at);
  return block != machine().pinned.end() && std::less()(at, block->first + block->second);
}

std::string thread_name() {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  return name.data();
}

void enter_context(int device) { const std::lock_guard lock(gpu(device).context); }

cudaError_t enqueue(cudaStream_t given, std::function<void()> work) {
  CUstream_st& stream = stream_for(given);
  enter_context(stream.device);
  ++stream.uses;
  if (stream.is_capturing) return cudaErrorStreamCaptureUnsupported;
  stream.push(std::move(work));
  return cudaSuccess;
}

cudaError_t allocate(void** address, std::size_t bytes, cudaStream_t stream) {
  if (bytes > std::size_t{1} << 32U) return cudaErrorMemoryAllocation;
  const int device = stream_for(stream).device;
  std::unique_lock lock(machine().mutex);
  const std::uintptr_t at = std::exchange(machine().next_address, machine().next_address + ((bytes / 256 + 2) * 256));
  machine().allocations[at] = {.device = device, .bytes = bytes, .data = nullptr};
  lock.unlock();
  ++gpu(device).count(Count::holdings);
  *address = reinterpret_cast<void*>(at);  // NOLINT(performance-no-int-to-ptr)
  return enqueue(stream, [at, bytes] {
    const std::shared_ptr<std::byte[]> data(new std::byte[bytes]);
    std::memset(data.get(), 0xA5, bytes);
    const std::lock_guard guard(machine().mutex);
    require(machine().allocations.contains(at), "memory was freed before its stream had allocated it");
    machine().allocations[at].data = data;
  });
}

}  // namespace

void require(bool holds, std::string_view rule) {
  if (holds) return;
  std::fprintf(stderr, "the stand-in for CUDA and NCCL saw a rule broken: %.*s\n", static_cast<int>(rule.size()),
               rule.data());
  std::abort();
}

void require_background_thread(std::string_view call) {
  const std::string own = thread_name();
  const bool is_background = own.starts_with("tutti-nccl") || own == "tutti-copy" || own == "test-waiter";
  require(is_background || setting("STAND_IN_ANY_THREAD", 0) != 0,
          std::string(call) + " was called on a thread that may run an event loop");
}

int setting(const char* name, int otherwise) {
  const char* value = std::getenv(name);
  return value == nullptr ? otherwise : std::stoi(value);
}

void OneShotEvent::pass() {
  const std::lock_guard lock(mutex_);
  has_passed_ = true;
  changed_.notify_all();
}

void OneShotEvent::await() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return has_passed_; });
}

bool OneShotEvent::is_complete() {
  const std::lock_guard lock(mutex_);
  return has_passed_;
}

std::shared_ptr<OneShotEvent> Gpu::add_gate() {
  const std::lock_guard lock(mutex);
  return gates.emplace_back(std::make_shared<OneShotEvent>());
}

void Gpu::await_kernels() {
  std::unique_lock lock(mutex);
  const auto ends = kernel_ends;
  lock.unlock();
  for (const auto& end : ends) end->await();
}

Gpu& gpu(int device) { return machine().gpus.at(device); }
int chosen_device() { return chosen; }

CUstream_st& stream_for(CUstream_st* stream) {
  if (stream == cudaStreamPerThread) {
    thread_local auto* const own = new CUstream_st(current());
    return *own;
  }
  if (stream != nullptr) return *stream;
  Gpu& own = gpu(current());
  const std::lock_guard lock(own.mutex);
  if (own.default_stream == nullptr) own.default_stream = new CUstream_st(current());
  return *own.default_stream;
}

std::shared_ptr<std::byte> resolve(const void* address, std::size_t bytes, int device) {
  const std::lock_guard lock(machine().mutex);
  const auto [allocation, offset] = find(address);
  require(allocation != nullptr && allocation->data != nullptr, "memory was used outside its life in stream order");
  require(offset + bytes <= allocation->bytes, "an access ran past the end of its allocation");
  require(device < 0 || allocation->device == device, "NCCL was given another device's memory");
  return {allocation->data, allocation->data.get() + offset};
}

}  // namespace stand_in

using namespace stand_in;

CUstream_st::CUstream_st(int on, int its_priority) : device(on), priority(its_priority) {
  std::thread([this] { run(); }).detach();
}

void CUstream_st::push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  require(work_.size() < most_entries || thread_name() != "tutti-nccl",
          "the launcher filled its stream, which would block it");
  work_.push_back(std::move(work));
  changed_.notify_one();
}

void CUstream_st::run() {
  ::pthread_setname_np(::pthread_self(), "stand-in-stream");
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return !work_.empty(); });
    const std::function<void()> work = std::move(work_.front());
    work_.pop_front();
    lock.unlock();
    if (!work) break;
    work();
  }
  delete this;
}

void stand_in_block(int device, tutti::Stream stream) {
  const int before = std::exchange(chosen, device);
  enqueue(stream, [gate = gpu(device).add_gate()] { gate->await(); });
  chosen = before;
}

void stand_in_unblock(int device) {
  const std::lock_guard lock(gpu(device).mutex);
  gpu(device).gates.front()->pass();
  gpu(device).gates.pop_front();
}

int stand_in_count(int device, Count what) { return gpu(device).count(what); }

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
const char* cudaGetErrorString(cudaError_t error) { return error == cudaErrorNoDevice ? "no device" : "an error"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* /*mode*/) { return cudaSuccess; }

cudaError_t cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = devices() < 0 ? 0 : CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  if (devices() <= 0) return devices() < 0 ? cudaErrorInsufficientDriver : cudaErrorNoDevice;
  *count = devices();
  return cudaSuccess;
}

cudaError_t cudaGetDevice(int* device) {
  *device = current();
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= devices()) return cudaErrorInvalidDevice;
  enter_context(device);
  chosen = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int priority) {
  *stream = new CUstream_st(current(), std::clamp(priority, -5, 0));
  (*stream)->is_blocking = flags != cudaStreamNonBlocking;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  require(stream->device == current(), "a stream was destroyed with another device current, which may make a context");
  return enqueue(stream, nullptr);
}

// A stream that is capturing refuses all work, so every graph is empty.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->is_capturing = true;
  if (stream->is_blocking) ++machine().blocking_captures;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  stream->is_capturing = false;
  if (stream->is_blocking) --machine().blocking_captures;
  *graph = nullptr;
  return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  if (stream == nullptr && machine().blocking_captures > 0) return cudaErrorStreamCaptureImplicit;
  *status = stream_for(stream).is_capturing ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
  return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize() {
  const std::lock_guard lock(gpu(current()).context);
  gpu(current()).await_kernels();
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  require_background_thread("a CUDA function that blocks");
  const auto end = std::make_shared<OneShotEvent>();
  enqueue(stream, [end] { end->pass(); });
  end->await();
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  ++gpu(current()).count(Count::events_made);
  *event = new CUevent_st{.device = current(), .recorded = nullptr};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  require(event->device == current(), "an event was destroyed with another device current, which may make a context");
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != stream_for(stream).device) return cudaErrorInvalidResourceHandle;
  event->recorded = std::make_shared<OneShotEvent>();
  return enqueue(stream, [mark = event->recorded] { mark->pass(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  enter_context(event->device);
  require(event->recorded != nullptr, "an event was queried before it was recorded, and so would seem to have passed");
  return event->recorded->is_complete() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  require_background_thread("a CUDA function that blocks");
  event->recorded->await();
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  require(event->recorded != nullptr, "a stream was to wait for an event that had not been recorded");
  return enqueue(stream, [mark = event->recorded] { mark->await(); });
}

cudaError_t cudaMallocAsync(void** address, std::size_t bytes, cudaStream_t stream) {
  ++gpu(stream_for(stream).device).count(Count::default_pool_requests);
  return allocate(address, bytes, stream);
}

cudaError_t cudaMallocFromPoolAsync(void** address, std::size_t bytes, cudaMemPool_t pool, cudaStream_t stream) {
  require(pool->device == stream_for(stream).device, "a pool was used on another device");
  require(!pool->may_add_dependencies && pool->keeps_memory, "a pool of Tutti's own was left with CUDA's defaults");
  return allocate(address, bytes, stream);
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  const std::lock_guard lock(machine().mutex);
  *pool = &machine().pools.emplace_back(CUmemPoolHandle_st{.device = properties->location.id});
  return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, cudaMemPoolAttr attribute, void* value) {
  if (attribute == cudaMemPoolAttrReleaseThreshold) pool->keeps_memory = *static_cast<std::uint64_t*>(value) > 0;
  if (attribute == cudaMemPoolReuseAllowInternalDependencies)
    pool->may_add_dependencies = *static_cast<int*>(value) != 0;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, std::size_t bytes, unsigned /*flags*/) {
  require_background_thread("a CUDA function that blocks");
  auto* block = new std::byte[bytes];
  const std::lock_guard lock(machine().mutex);
  machine().pinned[block] = bytes;
  *address = block;
  return cudaSuccess;
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return enqueue(stream, [address] {
    const std::lock_guard lock(machine().mutex);
    const auto node = machine().allocations.extract(reinterpret_cast<std::uintptr_t>(address));
    require(!node.empty(), "memory was freed twice");
    require(node.mapped().data.use_count() <= 1, "memory was freed while another stream used it");
    --gpu(node.mapped().device).count(Count::holdings);
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const cudaMemoryType on_host = is_pinned(address) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  const std::lock_guard lock(machine().mutex);
  const Allocation* allocation = find(address).first;
  attributes->type = allocation == nullptr ? on_host : cudaMemoryTypeDevice;
  attributes->device = allocation == nullptr ? -2 : allocation->device;
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* address, int value, std::size_t bytes, cudaStream_t stream) {
  return enqueue(stream, [=] { std::memset(resolve(address, bytes, -1).get(), value, bytes); });
}

cudaError_t cudaMemcpy2DAsync(void* to, std::size_t to_pitch, const void* from, std::size_t from_pitch,
                              std::size_t width, std::size_t height, cudaMemcpyKind /*kind*/, cudaStream_t stream) {
  if (width > to_pitch || width > from_pitch) return cudaErrorInvalidPitchValue;
  enqueue(stream, [=] {
    const auto place = [&](const void* address, std::size_t pitch) {
      if (is_on_gpu(address)) return resolve(address, (pitch * (height - 1)) + width, -1);
      return std::shared_ptr<std::byte>(std::shared_ptr<void>(), static_cast<std::byte*>(const_cast<void*>(address)));
    };
    const auto sink = place(to, to_pitch);
    const auto source = place(from, from_pitch);
    for (std::size_t row = 0; row < height; ++row) {
      std::memcpy(sink.get() + (row * to_pitch), source.get() + (row * from_pitch), width);
    }
  });
  if ((is_on_gpu(to) || is_pinned(to)) && (is_on_gpu(from) || is_pinned(from))) return cudaSuccess;
  ++gpu(stream_for(stream).device).count(Count::pageable_copies);
  return cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
