#pragma once

// The CUDA runtime itself, for the sources of this folder.

#include <cuda_runtime_api.h>

#include <tutti/device.hpp>

#include "cuda/library.hpp"

namespace tutti::cuda {

// NOLINTBEGIN(readability-identifier-naming)
struct Runtime {
  Library library{"TUTTI_CUDA_LIBRARY", fmt::format("libcudart.so.{}", CUDART_VERSION / 1000)};
  TUTTI_IMPORT(cudaDeviceGetStreamPriorityRange);
  TUTTI_IMPORT(cudaDriverGetVersion);
  TUTTI_IMPORT(cudaEventCreateWithFlags);
  TUTTI_IMPORT(cudaEventQuery);
  TUTTI_IMPORT(cudaEventRecord);
  TUTTI_IMPORT(cudaEventSynchronize);
  TUTTI_IMPORT(cudaFreeAsync);
  TUTTI_IMPORT(cudaGetDevice);
  TUTTI_IMPORT(cudaGetDeviceCount);
  TUTTI_IMPORT(cudaGetErrorString);
  TUTTI_IMPORT(cudaGetLastError);
  TUTTI_IMPORT(cudaHostAlloc);
  TUTTI_IMPORT(cudaMallocAsync);
  TUTTI_IMPORT(cudaMallocFromPoolAsync);
  TUTTI_IMPORT(cudaMemPoolCreate);
  TUTTI_IMPORT(cudaMemPoolSetAttribute);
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

/// The runtime's functions, loaded at the first call.
const Runtime& runtime();

/// Throws unless `result` is a success. `action` completes "CUDA cannot".
void check(cudaError_t result, std::string_view action);

/// Whether work on `stream` would go into a graph, or would spoil the capture of a stream that waits for it.
bool is_capturing(Stream stream);

/// Makes a device the thread's current one, for as long as this lives.
class OnDevice {
 public:
  explicit OnDevice(int device);
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice();

 private:
  int wanted_;
  int before_ = 0;
};

}  // namespace tutti::cuda
