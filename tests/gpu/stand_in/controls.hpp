#pragma once

// The stand-in for CUDA and NCCL is a shared library for tests. It runs streams on host threads, moves data between
// ranks over Unix sockets, and ends the process with a message when a rule of the real libraries is broken.
//
//   STAND_IN_DEVICES       How many GPUs it has; 8 by default. With -1 it has no driver.
//   STAND_IN_NCCL_VERSION  What ncclGetVersion gives.
//   STAND_IN_ANY_THREAD    If set, threads other than Tutti's own may call NCCL, and block.
//   NCCL_COMM_BLOCKING and NCCL_LAUNCH_ORDER_IMPLICIT are as in NCCL.

#include <tutti/device.hpp>

namespace stand_in {

enum class Fault {
  none,
  kernel_hangs,   ///< The kernel hangs until it is aborted or revoked.
  peers_go_on,    ///< The kernel hangs, but the peers' end, as they may over garbage when it is stopped.
  launch_hangs,   ///< The launch stays `ncclInProgress`, as while a peer does not connect.
  network_fails,  ///< The kernel hangs, and the communicator has an asynchronous error.
  launch_fails,
  disk_is_full,   ///< The launch ends in `ncclSystemError`.
  destroy_hangs,  ///< Of the next `ncclCommDestroy`, which then waits for `stand_in_unblock`.
};

enum class Count {
  launches,
  holdings,  ///< The communicators and allocations that there are now.
  events_made,
  pageable_copies,        ///< To or from memory of the host that is not pinned.
  default_pool_requests,  ///< Allocations that name no pool.
  hanging_destroys,
  latest_priority,  ///< That of the stream of the latest launch.
  end,
};

}  // namespace stand_in

extern "C" {
/// Makes the next launch on `device` meet `fault`.
void stand_in_inject(int device, stand_in::Fault fault);
/// Holds up `stream`, as a long kernel would, until the function below, which ends the oldest such wait.
void stand_in_block(int device, tutti::Stream stream);
void stand_in_unblock(int device);
int stand_in_count(int device, stand_in::Count what);
}
