// An MPI program that has moved two of its calls to Tutti, and keeps the rest.
//
//   mpirun -n 4 from_mpi
#include <tutti/format.hpp>
#include <tutti/mpi.hpp>

namespace {

void work(MPI_Comm communicator) {
  const tutti::Group world = tutti::mpi::init(tutti::no_loop, communicator).wait();

  int by_tutti = world.rank() + 1;
  const tutti::Work sum = world.all_reduce(by_tutti);  // As MPI_Iallreduce, but checked against the other ranks' calls.
  int by_mpi = world.rank() + 1;
  MPI_Allreduce(MPI_IN_PLACE, &by_mpi, 1, MPI_INT, MPI_SUM, communicator);
  sum.wait();
  if (by_tutti != by_mpi) throw std::logic_error("the sums differ");

  const std::vector<std::string> names = world.all_gather_object(fmt::format("rank {}", world.rank())).wait();
  if (world.rank() == 0)
    fmt::print("{} to {} sum to {} on {}\n", names.front(), names.back(), by_tutti, world.backend());
  world.close().wait();
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  try {
    work(MPI_COMM_WORLD);
  } catch (const std::exception& error) {
    fmt::print(stderr, "from_mpi: {}\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
}
