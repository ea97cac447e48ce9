// A program that uses MPI itself. Usage: mpi_program single|funneled|serialized|multiple SCENARIO
#include <tutti/mpi.hpp>
#include <tutti/tutti.hpp>

#include <map>
#include <thread>

#include "support/expect.hpp"

namespace {

using namespace std::chrono_literals;
using tutti::Group;
using tutti::test::expect;

void expect_error(tutti::errc code, std::string_view text, const std::function<void()>& call) {
  try {
    call();
  } catch (const tutti::Error& error) {
    return expect(error.code() == code && error.message().find(text) != std::string::npos,
                  fmt::format("'{}', but got {}", text, error.what()));
  }
  expect(false, text);
}

int rank_in(MPI_Comm communicator) {
  int rank = 0;
  MPI_Comm_rank(communicator, &rank);
  return rank;
}

/// One call of each pattern.
void check_calls(const Group& group) {
  const int me = group.rank();
  const int size = group.size();
  for (const int count : {1, 400'003}) {
    std::vector<int> own(count, me + 1);
    std::vector<int> all(static_cast<std::size_t>(count) * size);
    group.all_gather(all, own).wait();
    expect(all.front() == 1 && all.back() == size, "all_gather");
    group.scatter(own, all, 0).wait();
    std::ranges::fill(all, 0);
    group.gather(all, own, size - 1).wait();
    expect(me != size - 1 || (all.front() == 1 && all.back() == size), "scatter and gather");
    group.all_reduce(own).wait();
    expect(own == std::vector(count, size * (size + 1) / 2), "all_reduce");
    own.back() = me;
    group.broadcast(own, size - 1).wait();
    expect(own.back() == size - 1, "broadcast");
    group.barrier().wait();
  }
}

/// The odd and the even ranks make two worlds, in reverse order, beside the program's own traffic.
void two_worlds() {
  const int rank = rank_in(MPI_COMM_WORLD);
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &half);
  int message = 0;
  MPI_Request anything = MPI_REQUEST_NULL;
  MPI_Irecv(&message, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, half, &anything);
  const Group world = tutti::mpi::init(tutti::no_loop, half).wait();
  expect(world.rank() == rank_in(half) && world.backend() == "mpi", "the communicator's ranks");
  check_calls(world);
  check_calls(world.split(0, -world.rank()).wait());
  const int own = 42;
  MPI_Send(&own, 1, MPI_INT, world.rank(), 0, half);
  MPI_Wait(&anything, MPI_STATUS_IGNORE);
  expect(message == own, "none of Tutti's messages in the program's communicator");
  MPI_Comm_free(&half);
  check_calls(world);
  world.close().wait();
}

void native_world() {
  const Group world = tutti::mpi::init(tutti::no_loop, MPI_COMM_WORLD, {.backend = "native"}).wait();
  check_calls(world);
  check_calls(world.split(0, 0, {.backend = "mpi"}).wait());
  world.close().wait();
}

/// `init` finds MPI running, and leaves it so.
void plain_init() {
  const Group world = tutti::init(tutti::no_loop, {.backend = "mpi"}).wait();
  expect(world.rank() == rank_in(MPI_COMM_WORLD), "MPI's ranks");
  check_calls(world);
  world.close().wait();
}

void misuse() {
  using enum tutti::errc;
  const auto start = [](MPI_Comm communicator, const tutti::InitOptions& options) {
    return tutti::mpi::init(tutti::no_loop, communicator, options).wait();
  };
  expect_error(invalid_argument, "MPI_COMM_NULL", [&] { start(MPI_COMM_NULL, {}); });
  expect_error(invalid_argument, "leave rank", [&] { start(MPI_COMM_WORLD, {.rank = 0}); });
  tutti::BackendRegistry registry;
  registry.load("mpi");
  expect_error(invalid_argument, "a registry that has none", [&] { start(MPI_COMM_WORLD, {.registry = &registry}); });
  expect_error(invalid_argument, "elastic", [&] { start(MPI_COMM_WORLD, {.elastic = true}); });
  std::jthread([&] { expect_error(invalid_argument, "main thread", [&] { start(MPI_COMM_WORLD, {}); }); }).join();
  const Group world = start(MPI_COMM_WORLD, {.timeout = 30s});
  check_calls(world);
  const Group other = world.split(0).wait();
  std::jthread([&] {
    expect_error(timeout, "MPI_THREAD_MULTIPLE", [&] { other.barrier({.timeout = 1s}).wait(); });
  }).join();
  check_calls(world);
  MPI_Finalize();
  expect_error(invalid_argument, "MPI_Finalize", [&] { world.barrier().wait(); });
  expect_error(invalid_argument, "between MPI_Init and", [&] { start(MPI_COMM_WORLD, {}); });
}

int collectives_started = 0;
std::thread::id main_thread;
bool is_funneled = false;

}  // namespace

// MPI's profiling interface shows which calls the plug-in makes, and from where.
extern "C" {
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name): these are MPI's.
int MPI_Iallreduce(const void* input, void* output, int count, MPI_Datatype type, MPI_Op op, MPI_Comm communicator,
                   MPI_Request* request) {
  ++collectives_started;
  return PMPI_Iallreduce(input, output, count, type, op, communicator, request);
}

int MPI_Testall(int count, MPI_Request requests[], int* have_ended, MPI_Status statuses[]) {
  if (is_funneled && std::this_thread::get_id() != main_thread) std::abort();
  return PMPI_Testall(count, requests, have_ended, statuses);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
}

int main(int argc, char** argv) try {
  const std::map<std::string, int> levels{{"single", MPI_THREAD_SINGLE},
                                          {"funneled", MPI_THREAD_FUNNELED},
                                          {"serialized", MPI_THREAD_SERIALIZED},
                                          {"multiple", MPI_THREAD_MULTIPLE}};
  const std::map<std::string, void (*)()> scenarios{
      {"two_worlds", two_worlds}, {"native_world", native_world}, {"plain_init", plain_init}, {"misuse", misuse}};
  expect(argc == 3, "a thread level and a scenario");
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, levels.at(argv[1]), &level);
  main_thread = std::this_thread::get_id();
  is_funneled = level < MPI_THREAD_MULTIPLE;
  scenarios.at(argv[2])();
  expect(collectives_started > 0, "MPI's own non-blocking collectives");
  int has_ended = 0;
  MPI_Finalized(&has_ended);
  if (has_ended == 0) MPI_Finalize();
  fmt::print("done\n");
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "mpi_program: {}\n", error.what());
  return 1;
}
