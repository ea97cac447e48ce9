// Times MPI. `calls.hpp` describes the arguments.
//
//   mpiexec -n 2 mpi_peer - 0.1 all_reduce 1024 0 unchanged vector
#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <mpi.h>

#include <memory>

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
    // Intel's runtime has no headers, and takes programs that were compiled with MPICH's.
    std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
    int length = 0;
    MPI_Get_library_version(text.data(), &length);
    std::array<char, 32> intel{};
    if (std::sscanf(text.data(), "Intel(R) MPI Library %31s", intel.data()) == 1)
      return std::string("Intel MPI ") + intel.data();
    return "MPICH " MPICH_VERSION;
#else
#error "only Open MPI, MPICH and Intel MPI can be launched"
#endif
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int ranks() const { return ranks_; }
  static void barrier() { MPI_Barrier(MPI_COMM_WORLD); }

  static double largest(double value) {
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return value;
  }

  double with_receive_posted(const auto& time) const {
    constexpr int tag = 1;
    MPI_Request posted{};
    MPI_Irecv(nullptr, 0, MPI_INT, (rank_ + 1) % ranks_, tag, MPI_COMM_WORLD, &posted);
    const double seconds = time();
    MPI_Send(nullptr, 0, MPI_INT, (rank_ + ranks_ - 1) % ranks_, tag, MPI_COMM_WORLD);
    MPI_Wait(&posted, MPI_STATUS_IGNORE);
    return seconds;
  }

  void run(const bench::Work& work, std::int64_t turn) {
    float* out = work.output.data();
    const float* in = work.input.data();
    const auto count = static_cast<int>(work.output.size());
    if (work.call.nonblocking > 0) return start_and_wait(work.call, out);
    switch (work.call.kind) {
      case Kind::functional: return sum_into_new_memory(work);
      case Kind::barrier: return barrier();
      case Kind::broadcast:
      case Kind::broadcast_in_turn: MPI_Bcast(out, count, MPI_FLOAT, work.root(turn), MPI_COMM_WORLD); break;
      case Kind::all_gather:
        MPI_Allgather(in, count / ranks_, MPI_FLOAT, out, count / ranks_, MPI_FLOAT, MPI_COMM_WORLD);
        break;
      case Kind::all_to_all:
        MPI_Alltoall(in, count / ranks_, MPI_FLOAT, out, count / ranks_, MPI_FLOAT, MPI_COMM_WORLD);
        break;
      case Kind::reduce_scatter: MPI_Reduce_scatter_block(in, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD); break;
      case Kind::send: return pass(work, /*is_sender=*/rank_ % 2 == 0);
      case Kind::ping_pong: pass(work, /*is_sender=*/rank_ % 2 == 0); return pass(work, /*is_sender=*/rank_ % 2 == 1);
      case Kind::exchange: return exchange(work);
      default: MPI_Allreduce(MPI_IN_PLACE, out, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  }

 private:
  static void sum_into_new_memory(const bench::Work& work) {
    const std::size_t count = work.input.size();
    const auto sum = std::make_unique_for_overwrite<float[]>(count);
    MPI_Allreduce(work.input.data(), sum.get(), static_cast<int>(count), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    if (work.is_checking) std::copy_n(sum.get(), count, work.output.begin());
  }

  static void pass(const bench::Work& work, bool is_sender) {
    const auto count = static_cast<int>(work.output.size());
    if (work.partner() == work.rank) return;
    if (is_sender) {
      MPI_Send(work.output.data(), count, MPI_FLOAT, work.partner(), 0, MPI_COMM_WORLD);
    } else {
      MPI_Recv(work.output.data(), count, MPI_FLOAT, work.partner(), 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
  }

  static void exchange(const bench::Work& work) {
    const auto count = static_cast<int>(work.output.size());
    std::array<MPI_Request, 2> requests{};
    MPI_Irecv(work.output.data(), count, MPI_FLOAT, work.partner(), 0, MPI_COMM_WORLD, &requests.front());
    MPI_Isend(work.input.data(), count, MPI_FLOAT, work.partner(), 0, MPI_COMM_WORLD, &requests.back());
    MPI_Waitall(2, requests.data(), MPI_STATUSES_IGNORE);
  }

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
