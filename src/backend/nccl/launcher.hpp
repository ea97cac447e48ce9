#pragma once

#include <set>

#include "backend/nccl/dense_operands.hpp"
#include "backend/nccl/launch_stream.hpp"

namespace tutti::nccl {

/// A thread that enqueues submissions on one device in the order in which they come, each wholly before the next, and
/// completes them. They may be for different streams.
class Launcher {
 public:
  /// Runs on the launcher's thread, and gets the reason if the device cannot be used.
  using Callback = std::function<void(const std::optional<Error>&)>;

  explicit Launcher(int device);
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Every submission must be done.
  ~Launcher();

  // These may be called from any thread.

  /// Runs `callback` without waiting for earlier submissions.
  void run_soon(Callback callback);
  void submit(std::shared_ptr<LaunchStream> stream, Submission submission);

 private:
  struct Waiting {
    std::shared_ptr<LaunchStream> stream;
    Submission submission;
  };

  void wake(std::unique_lock<std::mutex>& lock) noexcept;
  void run();
  void serve();
  void take_requests();
  void inspect();
  void pause();
  void serve_until(const std::function<bool()>& is_over);

  void start(Waiting next);
  bool connect(const Submission& submission);
  void enqueue(LaunchStream& stream, const Submission& submission, DenseOperands::Scratch& scratch);
  void make_room(LaunchStream& stream, const Comm& comm, int entries);

  const int device_;

  // Only the launcher's thread uses this block.
  std::optional<Error> unavailable_reason_;
  std::deque<Waiting> waiting_;
  std::set<std::shared_ptr<LaunchStream>> streams_;  // Those that are in use.
  std::shared_ptr<LaunchStream> launching_;
  Instant last_activity_;
  Instant next_inspection_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::atomic<bool> has_requests_ = false;
  std::vector<Callback> new_callbacks_;
  std::vector<Waiting> new_submissions_;
  std::atomic<bool> is_stopping_ = false;
  std::thread thread_;
};

}  // namespace tutti::nccl
