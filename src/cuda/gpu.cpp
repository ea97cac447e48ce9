#include "cuda/gpu.hpp"

#include <cuda_runtime_api.h>

#include "cuda/library.hpp"

namespace tutti::cuda {
namespace {

// NOLINTBEGIN(readability-identifier-naming)
struct Runtime {
  Library library{"TUTTI_CUDA_LIBRARY", fmt::format("libcudart.so.{}", CUDART_VERSION / 1000)};
  TUTTI_IMPORT(cudaDeviceGetStreamPriorityRange);
  TUTTI_IMPORT(cudaDriverGetVersion);
  TUTTI_IMPORT(cudaEventCreateWithFlags);
  TUTTI_IMPORT(cudaEventDestroy);
  TUTTI_IMPORT(cudaEventQuery);
  TUTTI_IMPORT(cudaEventRecord);
  TUTTI_IMPORT(cudaFreeAsync);
  TUTTI_IMPORT(cudaGetDevice);
  TUTTI_IMPORT(cudaGetDeviceCount);
  TUTTI_IMPORT(cudaGetErrorString);
  TUTTI_IMPORT(cudaGetLastError);
  TUTTI_IMPORT(cudaMallocAsync);
  TUTTI_IMPORT(cudaMemcpy2DAsync);
  TUTTI_IMPORT(cudaMemcpyAsync);
  TUTTI_IMPORT(cudaMemsetAsync);
  TUTTI_IMPORT(cudaPointerGetAttributes);
  TUTTI_IMPORT(cudaRuntimeGetVersion);
  TUTTI_IMPORT(cudaSetDevice);
  TUTTI_IMPORT(cudaStreamCreateWithPriority);
  TUTTI_IMPORT(cudaStreamDestroy);
  TUTTI_IMPORT(cudaStreamIsCapturing);
  TUTTI_IMPORT(cudaStreamSynchronize);
  TUTTI_IMPORT(cudaStreamWaitEvent);
  TUTTI_IMPORT(cudaThreadExchangeStreamCaptureMode);
};
// NOLINTEND(readability-identifier-naming)

const Runtime& runtime() {
  static const auto* const loaded = new Runtime;  // Never destroyed: a static tensor may need it to the last.
  return *loaded;
}

void check(cudaError_t result, std::string_view action) {
  if (result == cudaSuccess) return;
  runtime().cudaGetLastError();  // Clears the error, or the program would take it for one of its own.
  const errc code = result == cudaErrorMemoryAllocation ? errc::exhausted : errc::aborted;
  raise(code, "CUDA cannot {}: {}", action, runtime().cudaGetErrorString(result));
}

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

/// Makes a device the thread's current one, for as long as this lives.
class OnDevice {
 public:
  explicit OnDevice(int device) : wanted_(device) {
    check(runtime().cudaGetDevice(&before_), "find the current device");
    if (before_ != wanted_) check(runtime().cudaSetDevice(wanted_), "choose a device");
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;

  /// Restores the device. Device 0 is also what a thread has that never chose, so going back must not make a context on
  /// it.
  ~OnDevice() {
    if (before_ != wanted_ && (before_ != 0 || has_context_on_first_device())) runtime().cudaSetDevice(before_);
  }

 private:
  static bool has_context_on_first_device() noexcept {
    using GetState = int(int device, unsigned* flags, int* is_active);
    static void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    static auto* const get_state =
        driver == nullptr ? nullptr : reinterpret_cast<GetState*>(::dlsym(driver, "cuDevicePrimaryCtxGetState"));
    unsigned flags = 0;
    int is_active = 1;
    return get_state == nullptr || get_state(0, &flags, &is_active) != 0 || is_active != 0;
  }

  int wanted_;
  int before_ = 0;
};

}  // namespace

std::string runtime_version() {
  int version = 0;
  check(runtime().cudaRuntimeGetVersion(&version), "give its version");
  return version_text(version);
}

int device_count() {
  int count = 0;
  const cudaError_t result = runtime().cudaGetDeviceCount(&count);
  if (result == cudaSuccess && count > 0) return count;
  runtime().cudaGetLastError();
  int driver = 0;
  runtime().cudaDriverGetVersion(&driver);
  if (driver == 0) raise(errc::unsupported, "this host has no NVIDIA driver");
  if (result == cudaErrorInsufficientDriver) {
    raise(errc::unsupported, "the NVIDIA driver is for CUDA {}, which is too old for CUDA {}", version_text(driver),
          version_text(CUDART_VERSION));
  }
  raise(errc::unsupported, "there is no usable GPU: {}",
        runtime().cudaGetErrorString(result == cudaSuccess ? cudaErrorNoDevice : result));
}

void check_queue(Queue queue) {
  if (const int count = device_count(); queue.device < 0 || queue.device >= count) {
    reject("there is no device cuda:{}: this process sees {} GPU{}", queue.device, count, count == 1 ? "" : "s");
  }
  if (queue.stream == cudaStreamPerThread) reject("cudaStreamPerThread means another stream on each thread");
}

void check_pointer(const void* data, int device) {
  const OnDevice current(device);
  cudaPointerAttributes attributes{};
  check(runtime().cudaPointerGetAttributes(&attributes, data), "look up a pointer");
  if (attributes.type == cudaMemoryTypeManaged) return;
  if (attributes.type != cudaMemoryTypeDevice) reject("data {} is not in a GPU's memory", data);
  if (attributes.device != device) reject("data {} is on cuda:{}, not cuda:{}", data, attributes.device, device);
}

std::shared_ptr<void> allocate(std::size_t bytes, Queue queue) {
  const OnDevice current(queue.device);
  void* data = nullptr;
  check(runtime().cudaMallocAsync(&data, std::max<std::size_t>(bytes, 1), queue.stream),
        fmt::format("allocate {} bytes on cuda:{}", bytes, queue.device));
  const auto free = [queue](void* memory) noexcept {
    try {
      const OnDevice owner(queue.device);
      check(runtime().cudaFreeAsync(memory, queue.stream), "free memory");
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the context has gone, and the memory with it.
    }
  };
  return {data, free};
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

Event::Event(Queue queue) {
  const OnDevice current(queue.device);
  cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
  check(runtime().cudaStreamIsCapturing(queue.stream, &capture), "look at a stream");
  if (capture != cudaStreamCaptureStatusNone) raise(errc::unsupported, "calls cannot be captured into a CUDA graph");
  cudaEvent_t event = nullptr;
  check(runtime().cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "create an event");
  event_.reset(event, runtime().cudaEventDestroy);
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

std::shared_ptr<const Queue> adopt_thread(int device) {
  check_queue({.device = device});
  check(runtime().cudaSetDevice(device), "choose a device");
  // A capture on another thread would otherwise forbid this one's calls.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(runtime().cudaThreadExchangeStreamCaptureMode(&mode), "relax the capture mode");
  // Other ranks wait for this stream's kernels, so they go before the program's.
  int lowest = 0;
  int highest = 0;
  check(runtime().cudaDeviceGetStreamPriorityRange(&lowest, &highest), "find the priorities of streams");
  Queue queue{.device = device};
  check(runtime().cudaStreamCreateWithPriority(&queue.stream, cudaStreamNonBlocking, highest), "create a stream");
  const std::shared_ptr<void> stream(queue.stream, runtime().cudaStreamDestroy);
  const auto both = std::make_shared<std::pair<Queue, std::shared_ptr<void>>>(queue, stream);
  return {both, &both->first};
}

void synchronize(Queue queue) { check(runtime().cudaStreamSynchronize(queue.stream), "finish a stream's work"); }

}  // namespace tutti::cuda
