#pragma once

#include <mpi.h>

#include <span>
#include <vector>

#include "backend/chunked/step.hpp"

/// The two ways to start a step in MPI.
namespace tutti::plugin::mpi {

/// Whether MPI's own reduction gives what Tutti defines.
bool has_reduction(DType dtype, ReduceOp op) noexcept;

/// Starts steps as MPI's non-blocking collectives, and holds the arrays that those read until they end.
class Collectives {
 public:
  MPI_Request start(const chunked::Step& step, MPI_Comm communicator, int rank);

 private:
  chunked::Layout<int> input_;
  chunked::Layout<int> output_;
};

/// Where a member of a group is in the session, and the tag of the messages that it takes.
struct Member {
  int rank;
  int tag;
};

/// Starts `step`, which is no reduction, as a message straight to each member that needs one.
void start_messages(const chunked::Step& step, MPI_Comm base, std::span<const Member> members, int rank,
                    std::vector<MPI_Request>& requests);

}  // namespace tutti::plugin::mpi
