#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <thread>

#include "backend/nccl/dense_operands.hpp"
#include "backend/nccl/in_flight.hpp"

namespace tutti::nccl {

/// The thread that makes every NCCL call for one device. It puts all submissions on one stream, in the order in which
/// they come, and has finished enqueueing each before it starts the next.
class DeviceThread {
 public:
  /// Runs on the device's thread, and gets the reason if the device cannot be used.
  using Callback = std::function<void(const std::optional<Error>&)>;

  /// The thread of `device`. The process has one for each, whatever its worlds, for as long as any group holds it.
  static std::shared_ptr<DeviceThread> of(int device);

  explicit DeviceThread(int device);
  DeviceThread(const DeviceThread&) = delete;
  DeviceThread& operator=(const DeviceThread&) = delete;
  /// Every communicator must have been released.
  ~DeviceThread();

  // These may be called from any thread.

  /// Runs `callback` on the device's thread, without waiting for earlier submissions.
  void run_soon(Callback callback);
  void submit(Submission submission);
  void abort(Comm& comm) noexcept;
  void release(std::shared_ptr<Comm> comm, std::function<void()> then);

 private:
  struct PendingDestroy {
    std::shared_ptr<Comm> comm;
    std::function<void()> then;
  };

  void wake(std::unique_lock<std::mutex>& lock) noexcept;
  void run();
  void serve();
  void pause();
  bool destroy_released();

  void start(Submission submission);
  void enqueue(const Submission& submission, DenseOperands::Scratch& scratch);
  void await(Comm& comm, const std::function<bool()>& is_over);
  void reserve_stream_entry(Comm& comm);

  const int device_;

  // Only the device's thread uses this block.
  std::shared_ptr<const cuda::Queue> queue_;
  std::optional<Error> unavailable_reason_;
  std::deque<Submission> waiting_;
  InFlight in_flight_;
  Comm* launching_ = nullptr;
  std::list<PendingDestroy> pending_destroys_;
  int entries_ = 0;  // Put on the stream since it was last seen empty.
  Instant last_activity_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> has_requests_ = false;
  std::vector<Callback> new_callbacks_;
  std::vector<Submission> new_submissions_;
  std::list<PendingDestroy> new_destroys_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::nccl
