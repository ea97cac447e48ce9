#pragma once

// The streams and the memory that the stand-in's two halves share.

#include <array>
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
  std::atomic<int>& count(Count what) { return counts.at(static_cast<std::size_t>(what)); }
  /// Makes something that passes at a later `stand_in_unblock`.
  std::shared_ptr<OneShotEvent> add_gate();
  /// Waits for every kernel of NCCL that has been launched.
  void await_kernels();

  /// Held by a thread that synchronizes the device, which keeps other threads out of CUDA meanwhile.
  std::mutex context;
  std::mutex mutex;  // Guards the next three.
  std::deque<std::shared_ptr<OneShotEvent>> kernel_ends;
  std::deque<std::shared_ptr<OneShotEvent>> gates;  // The oldest is first.
  CUstream_st* default_stream = nullptr;
  std::atomic<int> launches_in_progress = 0;
  std::atomic<Fault> fault = Fault::none;
  std::array<std::atomic<int>, static_cast<std::size_t>(Count::end)> counts{};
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
  explicit CUstream_st(int on, int its_priority = 0);

  /// Enqueues `work`. Null ends the stream's thread.
  void push(std::function<void()> work);

  const int device;
  const int priority;
  std::atomic<int> uses = 0;  ///< By the program, which must make none while a launch is in progress here.
  std::atomic<bool> is_capturing = false;
  bool is_blocking = false;  ///< It waits for the default stream, which cannot be used while this one is capturing.

 private:
  void run();

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> work_;
};
