#pragma once

// The stand-in for CUDA and NCCL is a shared library for tests. It runs streams on host threads, moves data between
// ranks over Unix sockets, and ends the process with a message when a rule of the real libraries is broken.
//
//   STAND_IN_DEVICES       How many GPUs it has; 8 by default. With -1 it has no driver.
//   STAND_IN_NCCL_VERSION  What ncclGetVersion gives.
//   STAND_IN_ANY_THREAD    If set, threads other than Tutti's own may call NCCL, and block.
//   NCCL_COMM_BLOCKING     As in NCCL.

#include <tutti/device.hpp>

namespace stand_in {

enum class Fault {
  none,
  kernel_hangs,   ///< The kernel hangs until it is aborted or revoked.
  peers_go_on,    ///< The kernel hangs, but the peers' end, as they may over garbage when it is stopped.
  launch_hangs,   ///< The launch stays `ncclInProgress`, as while a peer does not connect.
  network_fails,  ///< The kernel hangs, and the communicator has an asynchronous error.
  launch_fails,
};

}  // namespace stand_in

extern "C" {
/// Makes the next launch on `device` meet `fault`.
void stand_in_inject(int device, stand_in::Fault fault);
/// Holds up `stream`, as a long kernel would, until the function below is called for its device.
void stand_in_block(int device, tutti::Stream stream);
void stand_in_unblock(int device);
/// Launches so far on that device, and the communicators and allocations that it has now.
int stand_in_launches(int device);
int stand_in_holdings(int device);
}
