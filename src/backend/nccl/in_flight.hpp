#pragma once

#include <deque>

#include "backend/gpu_backend.hpp"
#include "backend/nccl/comm.hpp"

namespace tutti::nccl {

struct Submission {
  std::shared_ptr<Comm> comm;
  GpuLaunch launch;
  std::optional<cuda::Event> end{};  ///< Follows the launch on the stream. Empty if the device can record none.
};

/// The submissions that are on a device's stream, in order. It completes them, and stops those whose group has failed.
class InFlight {
 public:
  [[nodiscard]] bool empty() const noexcept { return submissions_.empty(); }
  void add(Submission submission) { submissions_.push_back(std::move(submission)); }

  /// Completes the submissions that have ended, and returns whether there were any. `launching` is the communicator, if
  /// any, whose submission is being enqueued.
  bool poll(Comm* launching);

 private:
  static bool has_ended(const Submission& submission);
  void stop_failed(Comm* launching);

  std::deque<Submission> submissions_;
  Instant next_inspection_;
};

}  // namespace tutti::nccl
