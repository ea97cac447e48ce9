#pragma once

// For programs that use MPI themselves. It needs their <mpi.h>, and Tutti's plug-in for that MPI.

#include <mpi.h>
#include <tutti/init.hpp>

namespace tutti::mpi {

/// As `tutti::init`, for a world of the processes of `communicator`, with its ranks. It is a collective of that
/// communicator, and blocks until all have made it. The ranks meet through MPI, so they need no address or store.
///
/// The backend is `mpi`, unless `options` or TUTTI_BACKEND names another. Tutti works on copies of the communicator,
/// so the program may go on using it, or free it. Close the world before MPI_Finalize.
[[nodiscard]] inline Async<Group> init(LoopRef loop, MPI_Comm communicator, const InitOptions& options = {}) {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  if (has_begun == 0 || has_ended != 0)
    throw Error(errc::invalid_argument, "mpi::init must come between MPI_Init and MPI_Finalize");
  return detail::init_from_mpi(loop, MPI_Comm_c2f(communicator), options);
}

}  // namespace tutti::mpi
