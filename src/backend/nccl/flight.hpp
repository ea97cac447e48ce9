#pragma once

#include <deque>

#include "backend/gpu_backend.hpp"
#include "backend/nccl/comm.hpp"

namespace tutti::nccl {

struct Job {
  std::shared_ptr<Comm> comm;
  GpuLaunch launch;
  std::optional<cuda::Event> end{};  ///< Follows the launch on the stream. Empty if the device can record none.
};

/// The submissions that are on a device's stream, in order. It completes them, and stops those whose group has failed.
class Flight {
 public:
  [[nodiscard]] bool empty() const noexcept { return jobs_.empty(); }
  void add(Job job) { jobs_.push_back(std::move(job)); }

  /// Completes the submissions that have ended, and returns whether there were any. `launching` is the communicator, if
  /// any, whose submission is being enqueued.
  bool tend(Comm* launching);

 private:
  static bool has_ended(const Job& job);
  void stop_failed(Comm* launching);

  std::deque<Job> jobs_;
  Instant next_inspection_;
};

}  // namespace tutti::nccl
