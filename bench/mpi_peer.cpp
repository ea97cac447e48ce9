// Times MPI. `peer.hpp` describes the arguments.
//
//   mpiexec -n 2 mpi_peer 0.1 all_reduce 1024 0 0
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include "peer.hpp"

namespace {

using bench::Kind;

class Mpi {
 public:
  Mpi() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks_);
  }

  static std::string name() {
#if defined(OPEN_MPI)
    return "Open MPI " + std::to_string(OMPI_MAJOR_VERSION) + "." + std::to_string(OMPI_MINOR_VERSION) + "." +
           std::to_string(OMPI_RELEASE_VERSION);
#elif defined(MPICH_VERSION)
    return "MPICH " MPICH_VERSION;
#else
#error "only Open MPI and MPICH can be launched"
#endif
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  static void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

  static double largest(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  }

  void run(const bench::Call& call, std::span<float> output, std::span<float> input) {
    if (call.nonblocking > 0) return start_and_wait(call, output.data());
    float* out = output.data();
    const auto count = static_cast<int>(output.size());
    switch (call.kind) {
      case Kind::broadcast: MPI_Bcast(out, count, MPI_FLOAT, 0, MPI_COMM_WORLD); break;
      case Kind::all_gather:
        MPI_Allgather(input.data(), count / ranks_, MPI_FLOAT, out, count / ranks_, MPI_FLOAT, MPI_COMM_WORLD);
        break;
      case Kind::all_to_all:
        MPI_Alltoall(input.data(), count / ranks_, MPI_FLOAT, out, count / ranks_, MPI_FLOAT, MPI_COMM_WORLD);
        break;
      case Kind::reduce_scatter:
        MPI_Reduce_scatter_block(input.data(), out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        break;
      default: MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  }

 private:
  void start_and_wait(const bench::Call& call, float* buffer) {
    const auto count = static_cast<int>(call.bytes / sizeof(float));
    requests_.resize(call.nonblocking);
    for (MPI_Request& request : requests_) {
      MPI_Iallreduce(MPI_IN_PLACE, buffer, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
      buffer += count;
    }
    if (call.nonblocking == 1) {
      MPI_Wait(requests_.data(), MPI_STATUS_IGNORE);
    } else {
      MPI_Waitall(call.nonblocking, requests_.data(), MPI_STATUSES_IGNORE);
    }
  }

  int rank_ = 0;
  int ranks_ = 0;
  std::vector<MPI_Request> requests_;
};

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    Mpi library;
    bench::time_calls(library, {argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "mpi_peer: %s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
