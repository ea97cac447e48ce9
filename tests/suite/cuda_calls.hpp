#pragma once

// What a GPU program does with CUDA itself. The functions are found at run time, so the suite builds without CUDA.

#include <dlfcn.h>
#include <pthread.h>

#include <thread>

#include "suite/suite.hpp"

namespace tutti::test {

/// Calls a function of the CUDA runtime that Tutti has loaded, and checks that it succeeds.
template <class... Args>
void call_cuda(const char* name, Args... arguments) {
  const char* chosen = std::getenv("TUTTI_CUDA_LIBRARY");
  const std::string library =
      chosen != nullptr ? chosen : fmt::format("libcudart.so.{}", std::stoi(cuda::support().cuda_version));
  auto* function = reinterpret_cast<int (*)(Args...)>(::dlsym(::dlopen(library.c_str(), RTLD_NOW), name));
  INFO(std::string(name));
  if (function == nullptr) throw std::runtime_error(::dlerror());
  CHECK(function(arguments...) == 0);
}

/// Blocks this thread in a function that waits for a GPU. Another thread calls it, or the stand-in would object.
template <class... Args>
void block_in_cuda(Device device, const char* name, Args... arguments) {
  std::thread([&] {
    ::pthread_setname_np(::pthread_self(), "test-waiter");
    call_cuda("cudaSetDevice", device.index);
    call_cuda(name, arguments...);
  }).join();
}

/// A stream that is never destroyed. If it `blocks`, it and the default stream wait for each other.
inline Stream new_stream(Device device, bool blocks = false) {
  Stream stream = nullptr;
  call_cuda("cudaSetDevice", device.index);
  call_cuda("cudaStreamCreateWithFlags", &stream, blocks ? 0U : 1U);
  return stream;
}

/// Runs `work` while `stream` is being captured into a graph, and checks that the capture survives.
inline void while_capturing(Stream stream, const std::function<void()>& work) {
  call_cuda("cudaStreamBeginCapture", stream, 0);
  work();
  void* graph = nullptr;
  call_cuda("cudaStreamEndCapture", stream, &graph);
}

}  // namespace tutti::test
