// The stand-in's CUDA runtime. Its device addresses are ones that the host cannot read.
#include <cuda_runtime_api.h>
#include <pthread.h>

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

cudaError_t enqueue(cudaStream_t given, std::function<void()> work) {
  CUstream_st& stream = stream_for(given);
  require(!stream.awaits_launch, "a stream was used while NCCL's launch on it was in progress");
  stream.push(std::move(work));
  return cudaSuccess;
}

}  // namespace

void require(bool holds, std::string_view rule) {
  if (holds) return;
  std::fprintf(stderr, "the stand-in for CUDA and NCCL saw a rule broken: %.*s\n", static_cast<int>(rule.size()),
               rule.data());
  std::abort();
}

void require_background_thread(std::string_view call) {
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  const std::string_view own = name.data();
  require(own == "tutti-nccl" || own == "tutti-copy" || setting("STAND_IN_ANY_THREAD", 0) != 0,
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

Gpu& gpu(int device) { return machine().gpus.at(device); }
int chosen_device() { return chosen; }

CUstream_st& stream_for(CUstream_st* stream) {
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

CUstream_st::CUstream_st(int on) : device(on) {
  std::thread([this] { run(); }).detach();
}

void CUstream_st::push(std::function<void()> work) {
  const std::lock_guard lock(mutex_);
  std::array<char, 16> name{};
  ::pthread_getname_np(::pthread_self(), name.data(), name.size());
  require(work_.size() < most_entries || std::string_view(name.data()) != "tutti-nccl",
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
  const auto gate = std::make_shared<OneShotEvent>();
  enqueue(stream, [gate] { gate->await(); });
  chosen = before;
  const std::lock_guard lock(gpu(device).mutex);
  gpu(device).gate = gate;
}

void stand_in_unblock(int device) {
  const std::lock_guard lock(gpu(device).mutex);
  gpu(device).gate->pass();
}

int stand_in_holdings(int device) { return gpu(device).holdings; }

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
  chosen = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  *lowest = 0;
  *highest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  require(flags == cudaStreamNonBlocking, "a stream that waits for the default one is not modelled");
  *stream = new CUstream_st(current());
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int /*priority*/) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return enqueue(stream, nullptr); }

cudaError_t cudaStreamIsCapturing(cudaStream_t /*stream*/, cudaStreamCaptureStatus* status) {
  *status = cudaStreamCaptureStatusNone;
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
  *event = new CUevent_st{.device = current(), .recorded = nullptr};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != stream_for(stream).device) return cudaErrorInvalidResourceHandle;
  event->recorded = std::make_shared<OneShotEvent>();
  return enqueue(stream, [mark = event->recorded] { mark->pass(); });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  require(event->recorded != nullptr, "an event was queried before it was recorded, and so would seem to have passed");
  return event->recorded->is_complete() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  require(event->recorded != nullptr, "a stream was to wait for an event that had not been recorded");
  return enqueue(stream, [mark = event->recorded] { mark->await(); });
}

cudaError_t cudaMallocAsync(void** address, std::size_t bytes, cudaStream_t stream) {
  if (bytes > std::size_t{1} << 32U) return cudaErrorMemoryAllocation;
  const int device = stream_for(stream).device;
  std::unique_lock lock(machine().mutex);
  const std::uintptr_t at = std::exchange(machine().next_address, machine().next_address + ((bytes / 256 + 2) * 256));
  machine().allocations[at] = {.device = device, .bytes = bytes, .data = nullptr};
  lock.unlock();
  ++gpu(device).holdings;
  *address = reinterpret_cast<void*>(at);  // NOLINT(performance-no-int-to-ptr)
  return enqueue(stream, [at, bytes] {
    const std::shared_ptr<std::byte[]> data(new std::byte[bytes]);
    std::memset(data.get(), 0xA5, bytes);
    const std::lock_guard guard(machine().mutex);
    require(machine().allocations.contains(at), "memory was freed before its stream had allocated it");
    machine().allocations[at].data = data;
  });
}

cudaError_t cudaFreeAsync(void* address, cudaStream_t stream) {
  return enqueue(stream, [address] {
    const std::lock_guard lock(machine().mutex);
    const auto node = machine().allocations.extract(reinterpret_cast<std::uintptr_t>(address));
    require(!node.empty(), "memory was freed twice");
    require(node.mapped().data.use_count() <= 1, "memory was freed while another stream used it");
    --gpu(node.mapped().device).holdings;
  });
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const std::lock_guard lock(machine().mutex);
  const Allocation* allocation = find(address).first;
  attributes->type = allocation == nullptr ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice;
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
  return is_on_gpu(to) && is_on_gpu(from) ? cudaSuccess : cudaStreamSynchronize(stream);
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
