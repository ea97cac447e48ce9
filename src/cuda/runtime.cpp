#include "cuda/runtime.hpp"

namespace tutti::cuda {
namespace {

bool has_context_on_first_device() noexcept {
  using GetState = int(int device, unsigned* flags, int* is_active);
  static void* const driver = ::dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  static auto* const get_state =
      driver == nullptr ? nullptr : reinterpret_cast<GetState*>(::dlsym(driver, "cuDevicePrimaryCtxGetState"));
  unsigned flags = 0;
  int is_active = 1;
  return get_state == nullptr || get_state(0, &flags, &is_active) != 0 || is_active != 0;
}

}  // namespace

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

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaError_t result = runtime().cudaStreamIsCapturing(stream, &status);
  if (result == cudaErrorStreamCaptureImplicit) {
    runtime().cudaGetLastError();
    return true;
  }
  check(result, "look at a stream");
  return status != cudaStreamCaptureStatusNone;
}

OnDevice::OnDevice(int device) : wanted_(device) {
  check(runtime().cudaGetDevice(&before_), "find the current device");
  if (before_ != wanted_) check(runtime().cudaSetDevice(wanted_), "choose a device");
}

/// Device 0 is also what a thread has that never chose, so going back must not make a context on it.
OnDevice::~OnDevice() {
  if (before_ != wanted_ && (before_ != 0 || has_context_on_first_device())) runtime().cudaSetDevice(before_);
}

}  // namespace tutti::cuda
