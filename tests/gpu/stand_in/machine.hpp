#pragma once

// The streams and the memory that the stand-in's two halves share.

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>

#include "gpu/stand_in/controls.hpp"

namespace stand_in {

/// Ends the process unless `holds`.
void require(bool holds, std::string_view rule);
/// Ends the process if this is not a thread of Tutti's own, since an event loop must not make `call`.
void require_background_thread(std::string_view call);
int setting(const char* name, int otherwise);

/// Something that happens once, and can be waited for.
class OneShotEvent {
 public:
  void pass();
  void await();
  bool is_complete();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_passed_ = false;
};

struct Gpu {
  std::mutex mutex;  // Guards the marks and the stream.
  // The end of NCCL's latest kernel. Each waits for the one before, which is the worst that a GPU may do.
  std::shared_ptr<OneShotEvent> last_kernel;
  std::shared_ptr<OneShotEvent> gate;
  CUstream_st* default_stream = nullptr;
  std::atomic<Fault> fault = Fault::none;
  std::atomic<int> launches = 0;
  std::atomic<int> holdings = 0;
  std::atomic<int> callers = 0;
  std::atomic<bool> is_launching = false;
};

Gpu& gpu(int device);
/// This thread's device. Negative until it chooses one.
int chosen_device();
/// The stream that a handle names. Null means the current device's default stream.
CUstream_st& stream_for(CUstream_st* stream);

/// Where the bytes at a GPU's address really are. They must be allocated, in stream order, on that device.
std::shared_ptr<std::byte> resolve(const void* address, std::size_t bytes, int device);

}  // namespace stand_in

struct CUstream_st {  // NOLINT(readability-identifier-naming)
  explicit CUstream_st(int on);

  /// Enqueues `work`. Null ends the stream's thread.
  void push(std::function<void()> work);

  const int device;
  std::atomic<bool> awaits_launch = false;  ///< NCCL has yet to put a kernel on this stream.

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> work_;
};
