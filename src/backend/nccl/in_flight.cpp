#include "backend/nccl/in_flight.hpp"

#include <algorithm>

namespace tutti::nccl {
namespace {

/// How often communicators are asked for faults, since a kernel seldom ends after a fault of the network.
constexpr Duration inspection_interval = std::chrono::milliseconds(1);

}  // namespace

bool InFlight::has_ended(const Submission& submission) {
  try {
    return !submission.end || submission.end->query();
  } catch (const Error& error) {
    submission.comm->fail(error);  // The CUDA context is lost, and runs nothing more.
    return true;
  }
}

bool InFlight::poll(Comm* launching) {
  bool has_completed = false;
  while (!submissions_.empty() && has_ended(submissions_.front())) {
    const Submission submission = std::move(submissions_.front());
    submissions_.pop_front();
    submission.comm->is_busy();
    submission.launch.done(submission.comm->error());
    has_completed = true;
  }
  if (const Instant now = Clock::now(); now >= next_inspection_) {
    next_inspection_ = now + inspection_interval;
    stop_failed(launching);
  }
  return has_completed;
}

/// Revokes or aborts the communicators that have failed. An abort waits for the whole device, and so for other kernels
/// that may hang. It is therefore the last resort, is put off until its submission is the first, and includes every
/// communicator that has a submission behind that.
void InFlight::stop_failed(Comm* launching) {
  std::vector<Comm*> comms;
  for (const Submission& submission : submissions_) {
    if (std::ranges::count(comms, submission.comm.get()) == 0) comms.push_back(submission.comm.get());
  }
  for (Comm* comm : comms) {
    if (!comm->is_busy() && comm->error()) comm->revoke();
  }
  if (launching != nullptr && std::ranges::count(comms, launching) == 0) comms.push_back(launching);
  if (!comms.empty() && comms.front()->is_stuck()) Comm::abort_together(comms);
}

}  // namespace tutti::nccl
