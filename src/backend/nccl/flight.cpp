#include "backend/nccl/flight.hpp"

#include <algorithm>

namespace tutti::nccl {
namespace {

/// How often communicators are asked for faults, since a kernel seldom ends after a fault of the network.
constexpr Duration inspection_interval = std::chrono::milliseconds(1);

}  // namespace

bool Flight::has_ended(const Job& job) {
  try {
    return !job.end || job.end->has_passed();
  } catch (const Error& error) {
    job.comm->fail(error);  // The CUDA context is lost, and runs nothing more.
    return true;
  }
}

bool Flight::tend(Comm* launching) {
  bool has_moved = false;
  while (!jobs_.empty() && has_ended(jobs_.front())) {
    const Job job = std::move(jobs_.front());
    jobs_.pop_front();
    job.comm->is_busy();
    job.launch.done(job.comm->error());
    has_moved = true;
  }
  if (const Instant now = Clock::now(); now >= next_inspection_) {
    next_inspection_ = now + inspection_interval;
    stop_failed(launching);
  }
  return has_moved;
}

/// Revokes or aborts the communicators that have failed. An abort waits for the whole device, and so for other kernels
/// that may hang. It is therefore the last resort, is put off until its submission is the first, and includes every
/// communicator that has a submission behind that.
void Flight::stop_failed(Comm* launching) {
  std::vector<Comm*> comms;
  for (const Job& job : jobs_) {
    if (std::ranges::count(comms, job.comm.get()) == 0) comms.push_back(job.comm.get());
  }
  for (Comm* comm : comms) {
    if (!comm->is_busy() && comm->error()) comm->revoke();
  }
  if (launching != nullptr && std::ranges::count(comms, launching) == 0) comms.push_back(launching);
  if (!comms.empty() && comms.front()->is_stuck()) Comm::abort_together(comms);
}

}  // namespace tutti::nccl
