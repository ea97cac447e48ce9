// Devices and streams.
#include "cuda/gpu.hpp"

#include "cuda/runtime.hpp"

namespace tutti::cuda {
namespace {

std::string version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

void destroy(const Queue& queue) noexcept try {
  const OnDevice current(queue.device);
  check(runtime().cudaStreamDestroy(queue.stream), "destroy a stream");
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the context has gone, and the stream with it.
}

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

void check_stream(Stream stream) {
  if (stream == cudaStreamPerThread) reject("cudaStreamPerThread means another stream on each thread");
}

void check_queue(Queue queue) {
  if (const int count = device_count(); queue.device < 0 || queue.device >= count) {
    reject("there is no device cuda:{}: this process sees {} GPU{}", queue.device, count, count == 1 ? "" : "s");
  }
  check_stream(queue.stream);
}

void adopt_thread(int device) {
  check_queue({.device = device});
  check(runtime().cudaSetDevice(device), "choose a device");
  // A capture on another thread would otherwise forbid this one's calls.
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(runtime().cudaThreadExchangeStreamCaptureMode(&mode), "relax the capture mode");
}

std::shared_ptr<const Queue> create_queue(int device, std::optional<int> priority) {
  const OnDevice current(device);
  int lowest = 0;
  int highest = 0;
  check(runtime().cudaDeviceGetStreamPriorityRange(&lowest, &highest), "find the priorities of streams");
  auto queue = std::make_unique<Queue>(Queue{.device = device});
  check(runtime().cudaStreamCreateWithPriority(&queue->stream, cudaStreamNonBlocking, priority.value_or(highest)),
        "create a stream");
  return {queue.release(), [](const Queue* own) noexcept { destroy(*std::unique_ptr<const Queue>(own)); }};
}

void synchronize(Queue queue) { check(runtime().cudaStreamSynchronize(queue.stream), "finish a stream's work"); }

}  // namespace tutti::cuda
