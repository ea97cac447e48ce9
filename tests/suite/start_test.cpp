// Starting a world: its backends, its settings and its rendezvous.
#include <algorithm>
#include <asio/io_context.hpp>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <sstream>
#include <thread>

#include "suite/suite.hpp"

TEST_SUITE_BEGIN("once");

namespace tutti::test {
namespace {

/// While it lives, Tutti's variables have these values and no others.
class Environment {
 public:
  explicit Environment(const std::vector<std::pair<const char*, std::string>>& values = {}) {
    const auto set = [this](const char* name, const char* value) {
      const char* old = std::getenv(name);
      saved_.emplace(saved_.begin(), name, old == nullptr ? std::nullopt : std::optional<std::string>(old));
      value == nullptr ? ::unsetenv(name) : ::setenv(name, value, 1);
    };
    for (const char* name : {"RANK", "WORLD_SIZE", "LOCAL_RANK", "TUTTI_INIT", "TUTTI_BACKEND", "TUTTI_TRANSPORT",
                             "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
      set(name, nullptr);
    }
    for (const auto& [name, value] : values) set(name, value.c_str());
  }
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment() {
    for (const auto& [name, value] : saved_) value ? ::setenv(name, value->c_str(), 1) : ::unsetenv(name);
  }

 private:
  std::vector<std::pair<const char*, std::optional<std::string>>> saved_;
};

/// A world that is used without running its loop.
struct World {
  explicit World(const InitOptions& options = {}) : group(init(loop.get_executor(), options).wait()) {}

  asio::io_context loop;
  Group group;
};

std::string joining(const InitOptions& options = {}) {
  return outcome_of([&] { World(options).group.barrier().wait(); });
}

TEST_CASE("the map from device to backend") {
  const Environment clean;
  CHECK(World().group.size() == 1);
  CHECK(World().group.backend(DeviceType::cpu) == "native");
  CHECK(World({.backend = " CPU : Fake , cuda:nccl"}).group.backend() == "fake");
  CHECK(World({.backend = "native"}).group.backend(DeviceType::cuda).empty());
  CHECK_SAYS(joining({.backend = "cpu:native,cpu:fake"}), "invalid_argument", "cpu twice");
  CHECK_SAYS(joining({.backend = "tpu:native"}), "invalid_argument", "'tpu:native'");
  CHECK_SAYS(joining({.backend = "cpu:native,"}), "invalid_argument", "'cpu:native,'");
  CHECK_SAYS(joining({.backend = "cpu:native,cuda:native"}), "unsupported", "does not serve cuda");
  const Environment chosen({std::pair("TUTTI_BACKEND", "fake")});
  CHECK(World().group.backend() == "fake");
  CHECK(World({.backend = "native"}).group.backend() == "native");
}

TEST_CASE("fake: one rank of 65,536 gets the right shapes with no traffic") {
  constexpr int size = 65'536;
  constexpr int rank = 40'000;
  const World fake({.rank = rank, .world_size = size, .backend = "fake"});
  const Group& world = fake.group;
  const Tensor x = sample(1, {2, 3});
  const Tensor rows = sample(2, {size, 2});
  CHECK(world.rank() == rank);
  CHECK_SAME(all_reduce(x, world), x);
  CHECK_SAME(all_gather(x, world).wait().reshape({size, 2, 3}), x.expand({size, 2, 3}));
  CHECK(all_gather(all_reduce(x, world), world, {.dim = 1}).wait().shape() == Shape{2, 3 * size});
  CHECK_SAME(reduce_scatter(rows, world), rows.narrow(0, rank, 1));
  CHECK_SAME(all_to_all(rows, world), rows);
  CHECK_SAME(broadcast(x, 0, world), x.new_zeros(x.shape()));
  std::vector<int> next(size);
  std::iota(next.begin(), next.end() - 1, 1);
  static_cast<void>(x.clone());  // Leaves values in the memory that the result is likely to get.
  CHECK_SAME(permute(x, next, world), x.new_zeros(x.shape()));
  CHECK(world.all_gather_uneven(x).wait().splits == Sizes(size, 2));
  CHECK(world.all_gather_object(7).wait() == std::vector(size, 7));
  CHECK(world.gather_object(7, rank).wait().size() == size);
  CHECK(world.gather_object(7, 0).wait().empty());
  CHECK(world.broadcast_object(7, 0).wait() == 7);
  CHECK(world.recv(x, 5).wait().source == 5);
  when_all(world.send(x, size - 1), world.barrier(), world.scatter(x, {}, 0), world.gather({}, x, 0)).wait();
  CHECK_REFUSED(invalid_argument, "root=65536", world.reduce(x, size));
  CHECK_REFUSED(unsupported, "fake", world.recv_tensor(0));

  const Group node = world.new_subgroups(8).wait();
  CHECK(node.global_rank(7) == rank + 7);
  CHECK(all_gather(x, node).wait().shape() == Shape{16, 3});
  CHECK_REFUSED(unsupported, "fake", world.new_subgroups(8, {.backend = "native"}));
  CHECK(world.counters().frames_sent == 0);
  world.close().wait();
}

TEST_CASE("a bad variable or option is named, with its value") {
  const auto with = [](const char* name, const char* value) {
    const Environment changed({{"RANK", "1"}, {"WORLD_SIZE", "2"}, {name, value}});
    return joining({.timeout = 100ms});
  };
  CHECK_SAYS(with("RANK", "one"), "invalid_argument", "RANK='one'");
  CHECK_SAYS(with("RANK", "2"), "invalid_argument", "RANK=2");
  CHECK_SAYS(with("RANK", "-1"), "invalid_argument", "RANK=-1");
  CHECK_SAYS(with("RANK", ""), "invalid_argument", "RANK is not");
  CHECK_SAYS(with("WORLD_SIZE", "0"), "invalid_argument", "WORLD_SIZE=0");
  CHECK_SAYS(with("WORLD_SIZE", "2x"), "invalid_argument", "WORLD_SIZE='2x'");
  CHECK_SAYS(with("WORLD_SIZE", "99999999999"), "invalid_argument", "WORLD_SIZE='99999999999'");
  CHECK_SAYS(with("WORLD_SIZE", ""), "invalid_argument", "WORLD_SIZE is not");
  CHECK_SAYS(with("LOCAL_RANK", "5"), "invalid_argument", "LOCAL_RANK=5");
  CHECK_SAYS(with("TUTTI_BACKEND", "pigeon"), "invalid_argument", "TUTTI_BACKEND='pigeon'", "native");
  CHECK_SAYS(with("TUTTI_TRANSPORT", "smoke"), "invalid_argument", "TUTTI_TRANSPORT='smoke'");
  CHECK_SAYS(with("TUTTI_INIT", ""), "invalid_argument", "TUTTI_INIT");
  CHECK_SAYS(with("TUTTI_INIT", "somewhere"), "invalid_argument", "TUTTI_INIT='somewhere'");
  CHECK_SAYS(with("TUTTI_INIT", "file://relative"), "invalid_argument", "TUTTI_INIT='file://relative'");

  const Environment clean;
  CHECK_SAYS(joining({.rank = 3, .world_size = 3}), "invalid_argument", "rank=3");
  CHECK_SAYS(joining({.timeout = 0s}), "invalid_argument", "timeout");
  CHECK_SAYS(joining({.max_pending = 1}), "invalid_argument", "max_pending=1");
  CHECK_SAYS(joining({.max_object_bytes = -1}), "invalid_argument", "max_object_bytes=-1");
}

TEST_CASE("rank and size come from the innermost launcher") {
  using Variables = std::vector<std::pair<const char*, std::string>>;
  const auto place_under = [](const Variables& variables) {
    const Environment launched(variables);
    const World world({.backend = "fake"});
    return std::vector{world.group.rank(), world.group.size(), world.group.local_rank()};
  };
  Variables nested{{"SLURM_PROCID", "7"}, {"SLURM_NTASKS", "9"}, {"SLURM_LOCALID", "1"}};
  CHECK(place_under(nested) == std::vector{0, 1, 0});  // A batch script, with no srun.
  nested.emplace_back("SLURM_STEP_NUM_TASKS", "8");
  CHECK(place_under(nested) == std::vector{7, 8, 1});
  nested.insert(nested.end(), {{"PMI_RANK", "5"}, {"PMI_SIZE", "6"}, {"MPI_LOCALRANKID", "2"}});
  CHECK(place_under(nested) == std::vector{5, 6, 2});
  nested.insert(nested.end(),
                {{"OMPI_COMM_WORLD_RANK", "4"}, {"OMPI_COMM_WORLD_SIZE", "5"}, {"OMPI_COMM_WORLD_LOCAL_RANK", "3"}});
  CHECK(place_under(nested) == std::vector{4, 5, 3});
  nested.insert(nested.end(), {{"RANK", " 1\r"}, {"WORLD_SIZE", "2 "}});
  CHECK(place_under(nested) == std::vector{1, 2, 1});
}

/// How joining ends for each of `ranks`, all at once, at the file `path`.
std::vector<std::string> join_at(const std::string& path, std::vector<InitOptions> ranks) {
  const Environment clean;
  const std::string address = "file://" + path;
  std::vector<std::string> outcomes(ranks.size());
  std::vector<std::jthread> threads;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    ranks[i].init_method = address;
    threads.emplace_back([&, i] { outcomes[i] = joining(ranks[i]); });
  }
  threads.clear();
  return outcomes;
}

InitOptions place(int rank, int size, Timeout timeout = 1min) {
  return {.rank = rank, .world_size = size, .timeout = timeout};
}

TEST_CASE("ranks that disagree at start-up are told how") {
  const Scratch scratch;
  const std::string path = scratch.path() + "/meeting";
  for (const std::string& outcome : join_at(path, {place(0, 3), place(1, 3), place(1, 3)})) {
    CHECK_SAYS(outcome, "mismatch {1}", "two processes have RANK=1");
  }
  for (const std::string& outcome : join_at(path, {place(0, 2), place(1, 3)})) {
    CHECK_SAYS(outcome, "mismatch {0, 1}", "WORLD_SIZE=2", "WORLD_SIZE=3");
  }
  std::vector<std::string> outcomes = join_at(path, {place(0, 2, 1s), place(0, 2, 1s)});
  std::ranges::sort(outcomes);
  CHECK_SAYS(std::move(outcomes[0]), "invalid_argument {0}", "already rank 0");
  CHECK_SAYS(std::move(outcomes[1]), "timeout {1}");

  InitOptions other = place(1, 2);
  const std::string backend = real_backends().back();
  other.backend = backend;
  for (const std::string& outcome : join_at(path, {place(0, 2), other})) {
    CHECK_SAYS(outcome, backend == "native" ? "success" : "mismatch {0, 1}");
  }
}

TEST_CASE("ranks that never come are named") {
  const Scratch scratch;
  const std::string path = scratch.path() + "/meeting";
  for (const std::string& outcome : join_at(path, {place(0, 4, 1s), place(2, 4)})) {
    CHECK_SAYS(outcome, "timeout {1, 3}", path);
  }
  CHECK_SAYS(join_at(path, {place(1, 2, 50ms)})[0], "timeout {0}", path);
  CHECK_SAYS(join_at(path + "/no/folder", {place(0, 2)})[0], "invalid_argument", path + "/no/folder");
}

TEST_CASE("a file that holds other data is refused and left as it is") {
  const Scratch scratch;
  const std::string path = scratch.path() + "/thesis";
  std::ofstream(path) << "Chapter 1\n";
  for (const std::string& outcome : join_at(path, {place(0, 2), place(1, 2)})) {
    CHECK_SAYS(outcome, "invalid_argument", path);
  }
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();
  CHECK(text.str() == "Chapter 1\n");
}

TEST_CASE("a file that an earlier job left does no harm, and is removed") {
  const Scratch scratch;
  const std::string path = scratch.path() + "/meeting";
  const std::string stale = scratch.path() + "/stale";
  {
    // What a rank 0 has written while it waits is what it would leave if it were killed.
    asio::io_context loop;
    const std::string address = "file://" + path;
    const Async<Group> waiting = init(loop.get_executor(), {.init_method = address, .rank = 0, .world_size = 2});
    while (!std::filesystem::exists(path) || std::filesystem::is_empty(path)) REQUIRE_FALSE(waiting.ready());
    std::filesystem::copy_file(path, stale);
  }
  CHECK_SAYS(join_at(stale, {place(1, 2, 50ms)})[0], "timeout {0}");
  for (int job = 0; job < 3; ++job) {
    for (const std::string& outcome : join_at(stale, {place(2, 3), place(1, 3), place(0, 3)})) {
      CHECK_SAYS(outcome, "success");
    }
  }
  CHECK_FALSE(std::filesystem::exists(stale));
}

}  // namespace
}  // namespace tutti::test

TEST_SUITE_END();
