// Times MPI's in-place float sum, and checks its results.
//
//   mpiexec -n 2 mpi_peer [CALLS BYTES]...
//
// CALLS is 0 for one MPI_Allreduce, or else how many MPI_Iallreduce to start together and then wait for. It prints
// the library's name, and then the microseconds for each pair, one to a line.
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <string>
#include <vector>

#include "method.hpp"

namespace {

class Workload {
 public:
  Workload(int calls, int bytes)
      : count_(bytes / static_cast<int>(sizeof(float))),
        requests_(calls),
        data_(static_cast<std::size_t>(count_) * std::max(calls, 1)) {}

  void run() {
    if (requests_.empty()) {
      MPI_Allreduce(MPI_IN_PLACE, data_.data(), count_, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
      return;
    }
    float* buffer = data_.data();
    for (MPI_Request& request : requests_) {
      MPI_Iallreduce(MPI_IN_PLACE, buffer, count_, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
      buffer += count_;
    }
    if (requests_.size() == 1) {
      MPI_Wait(requests_.data(), MPI_STATUS_IGNORE);
    } else {
      MPI_Waitall(static_cast<int>(requests_.size()), requests_.data(), MPI_STATUSES_IGNORE);
    }
  }

  /// Runs once on known values, and ends the job if the sum is wrong.
  void check(int rank, int ranks) {
    if (bench::sums_rightly(data_, rank, ranks, [this] { run(); })) return;
    std::fprintf(stderr, "mpi_peer: the sum is wrong on rank %d\n", rank);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }

 private:
  int count_;
  std::vector<MPI_Request> requests_;
  std::vector<float> data_;
};

/// The slowest rank's seconds for `runs` runs.
double time_batch(Workload& workload, long runs) {
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (long i = 0; i < runs; ++i) workload.run();
  const double mine = MPI_Wtime() - start;
  double slowest = 0;
  MPI_Allreduce(&mine, &slowest, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  return slowest;
}

void print_library_name() {
#if defined(OPEN_MPI)
  std::printf("Open MPI %d.%d.%d\n", OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION, OMPI_RELEASE_VERSION);
#elif defined(MPICH_VERSION)
  std::printf("MPICH %s\n", MPICH_VERSION);
#else
#error "compare.py can launch only Open MPI and MPICH"
#endif
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (rank == 0) print_library_name();
  for (int i = 1; i + 1 < argc; i += 2) {
    Workload workload(std::stoi(argv[i]), std::stoi(argv[i + 1]));
    workload.check(rank, ranks);
    const double seconds = bench::time_one_run([&](long runs) { return time_batch(workload, runs); });
    if (rank == 0) std::printf("%.4f\n", seconds * 1e6);
  }
  MPI_Finalize();
}
