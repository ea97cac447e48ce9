// Checkpoints, held to the whole tensors that were sharded.
#include <filesystem>
#include <fstream>
#include <sstream>

#include "mesh/placements.hpp"
#include "mesh/worlds.hpp"

namespace tutti::test {
namespace {

namespace fs = std::filesystem;
using checkpoint::State;

/// The last has rows of over a MiB, and the one before many slabs.
const std::array<Shape, 6> saved_shapes{Shape{},        Shape{0, 3},      Shape{7},
                                        Shape{5, 9, 4}, Shape{1030, 601}, Shape{2, 300'001}};

Placements random_shards(RandomInts& random, const DeviceMesh& mesh, const Shape& shape) {
  Placements placements = random_placements(random, mesh.ndim(), static_cast<int>(shape.size()), ReduceOp::sum);
  std::ranges::replace_if(placements, &Placement::is_partial, Placement());
  return placements;
}

DistTensor counting_on(const DeviceMesh& mesh, const Placements& placements, const Shape& shape, int first = 1) {
  return DistTensor::distribute(counting(shape, first), mesh, placements, std::nullopt);
}

bool has_same_part(const DistTensor& tensor, int first = 1) {
  return tensor.to_local().to_vector<int>() ==
         counting_on(tensor.mesh(), tensor.placements(), tensor.shape(), first).to_local().to_vector<int>();
}

/// Saves "w", a tensor that counts from `first`, in rows over all of `world`.
Work save_rows(const Group& world, const std::string& folder, int first = 1) {
  return checkpoint::save(
      world, folder, State().add("w", counting_on(DeviceMesh(world, {world.size()}), {Shard{0}}, {64, 128}, first)));
}

std::string failure_text(const Work& work) {
  try {
    work.wait();
  } catch (const Error& error) {
    return error.what();
  }
  return "no failure";
}

#define CHECK_FAILS(work, text)                                \
  do {                                                         \
    const std::string said = failure_text(work);               \
    CHECK_MESSAGE(said.find(text) != std::string::npos, said); \
  } while (false)

fs::path save_in(const std::string& folder) {
  for (const auto& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) return entry.path();
  }
  return {};
}

TEST_CASE("what 2x2 ranks have saved loads exactly on any mesh") {
  const Scratch scratch;
  const std::string folder = scratch.path() + "/not/yet";
  on_backend(4, [&](Group world) -> Task {
    const DeviceMesh mesh(world, {2, 2});
    RandomInts random(1);
    State state;
    for (int index = 0; index < 18; ++index) {
      const Shape& shape = saved_shapes.at(index % saved_shapes.size());
      state.add(fmt::format("layer {}", index), counting_on(mesh, random_shards(random, mesh, shape), shape));
    }
    state.add("transposed", counting({3, 4}).transpose(0, 1))
        .add(fmt::format("own/{}", world.rank()), counting({1}, world.rank()));
    co_await checkpoint::save(world, folder, state);
  });
  CHECK(checkpoint::contents(folder).size() == 23);
  CHECK(checkpoint::contents(folder).at("layer 3") == DistSpec({5, 9, 4}, DType::i32, {}));
  CHECK(checkpoint::contents(scratch.path()).empty());

  for (const Shape& mesh_shape : {Shape{1, 1}, Shape{3, 1}, Shape{2, 3}}) {
    on_backend(static_cast<int>(mesh_shape[0] * mesh_shape[1]), [&](Group world) -> Task {
      const DeviceMesh mesh(world, mesh_shape);
      RandomInts random(world.size());
      State state;
      std::vector<DistTensor> tensors;
      for (int index = 0; index < 18; ++index) {
        const Shape& shape = saved_shapes.at(index % saved_shapes.size());
        tensors.push_back(DistTensor::zeros(shape, DType::i32, mesh, random_shards(random, mesh, shape)));
        state.add(fmt::format("layer {}", index), tensors.back());
      }
      const Tensor plain = Tensor::zeros({3, 4}, DType::i32);
      std::array own{0};
      state.add("transposed", plain.transpose(0, 1)).add("own/3", own);
      co_await checkpoint::load(world, folder, state);
      for (const DistTensor& tensor : tensors) CHECK_MESSAGE(has_same_part(tensor), to_string(tensor));
      CHECK(plain.to_vector<int>() == counting({12}).to_vector<int>());
      CHECK(own[0] == 3);
    });
  }
}

TEST_CASE("a save replaces the last, and writes a replica once") {
  const Scratch scratch;
  std::ofstream(scratch.path() + "/notes") << "not Tutti's";
  on_backend(3, [&](Group world) -> Task {
    const DeviceMesh mesh(world, {3});
    co_await save_rows(world, scratch.path());
    const DistTensor tensor = counting_on(mesh, {Replicate{}}, {100'000}, 5);
    co_await checkpoint::save(world, scratch.path(), State().add("w", tensor));
    const DistTensor loaded = DistTensor::zeros({100'000}, DType::i32, mesh, {Shard{0}});
    co_await checkpoint::load(world, scratch.path(), State().add("w", loaded));
    CHECK(has_same_part(loaded, 5));
  });
  std::uintmax_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(scratch.path()))
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  CHECK(bytes < 402'000);
  CHECK(fs::exists(scratch.path() + "/notes"));
}

TEST_CASE("a save that is refused fails on every rank, and harms neither the group nor the last save") {
  const Scratch scratch;
  const std::string& folder = scratch.path();
  on_backend(2, [&](Group world) -> Task {
    const DeviceMesh mesh(world, {2});
    const int rank = world.rank();
    co_await save_rows(world, folder);
    const auto save = [&](const auto& tensor, const char* name = "w") {
      return checkpoint::save(world, folder, State().add(name, tensor));
    };
    CHECK_FAILS(save(counting({3 + rank})), "'w' is i32 [3] on rank 0, but i32 [4] on rank 1");
    CHECK_FAILS(save(counting_on(mesh, {Shard{rank}}, {4, 4})), "shard the tensor 'w' differently");
    CHECK_FAILS(save(counting_on(mesh, {Shard{0}}, {4}), rank == 0 ? "a" : "b"), "given by no rank");
    CHECK_FAILS(save(DistTensor::zeros({4}, DType::f32, mesh, {Partial{}})), "no Partial");
    CHECK_FAILS(save(Tensor::zeros({4}, DType::complex128)), "safetensors lacks");
    CHECK_FAILS(save(counting({4}), rank == 0 ? "w" : "\xff"), "on rank 1: a tensor's name must be UTF-8");
    const fs::path left_by_a_kill = folder + "/save-0123456789abcdef";
    if (rank == 0) fs::create_directory(left_by_a_kill);
    CHECK_FAILS(save_rows(world, rank == 0 ? folder : folder + "/elsewhere"), "does not share the folder");
    CHECK_FALSE(fs::exists(left_by_a_kill));
    CHECK_FAILS(save_rows(world, "/dev/null/folder"), "/dev/null/folder");
    CHECK_FAILS(save_rows(world, ""), "name is empty");
    CHECK_THROWS_AS(State().add("w", counting({1})).add("w", counting({1})), Error);
    const DistTensor loaded = DistTensor::zeros({64, 128}, DType::i32, mesh, {Shard{1}});
    co_await checkpoint::load(world, folder, State().add("w", loaded));
    CHECK(has_same_part(loaded));
    co_await world.barrier();
  });
}

TEST_CASE("a load names the tensor that does not fit, and changes none") {
  const Scratch scratch;
  on_backend(2, [&](Group world) -> Task {
    co_await save_rows(world, scratch.path());
    const Tensor fits = Tensor::zeros({64, 128}, DType::i32);
    const auto load = [&](const State& state) { return checkpoint::load(world, scratch.path(), state); };
    CHECK_FAILS(load(world.rank() == 0 ? State().add("w", fits) : State().add("v", fits)), "has no tensor 'v'");
    CHECK_FAILS(load(State().add("w", fits.transpose(0, 1))), "but i32 [128, 64] here");
    CHECK_FAILS(load(State().add("w", Tensor::zeros({64, 128}, DType::f32))), "but f32");
    CHECK_FAILS(load(State().add("w", fits.as_read_only())), "read-only");
    CHECK_FAILS(checkpoint::load(world, scratch.path() + "/none", State()), "/none");
    CHECK(std::ranges::count(fits.span<int>(), 0) == fits.numel());
  });
}

TEST_CASE("any file that is missing, truncated or changed is named") {
  const Scratch scratch;
  on_backend(2, [&](Group world) -> Task { co_await save_rows(world, scratch.path()); });
  const fs::path save = save_in(scratch.path());
  on_backend(1, [&](Group world) -> Task {
    const State state = State().add("w", Tensor::zeros({64, 128}, DType::i32));
    for (const fs::path& file :
         {save / "rank-1.safetensors", save / "rank-1.sums", save.parent_path() / "tutti-checkpoint.json"}) {
      std::stringstream contents;
      contents << std::ifstream(file).rdbuf();
      const std::string whole = contents.str();
      std::vector<std::string> spoilt{"", whole.substr(0, whole.size() / 2)};
      for (std::size_t place = 0; place + 1 < whole.size(); place += 1 + (whole.size() / 100))
        spoilt.emplace_back(whole)[place] ^= 1;
      for (const std::string& bytes : spoilt) {
        std::ofstream(file) << bytes;
        CHECK_FAILS(checkpoint::load(world, scratch.path(), state), file.filename().string());
      }
      fs::remove(file);
      CHECK_FAILS(checkpoint::load(world, scratch.path(), state), file.string());
      std::ofstream(file) << whole;
      co_await checkpoint::load(world, scratch.path(), state);
    }
    fs::copy_file(save / "rank-0.safetensors", save / "rank-1.safetensors", fs::copy_options::overwrite_existing);
    fs::copy_file(save / "rank-0.sums", save / "rank-1.sums", fs::copy_options::overwrite_existing);
    CHECK_FAILS(checkpoint::load(world, scratch.path(), state), "rank-1.safetensors' is damaged");
  });
}

TEST_CASE("dropping a load on borrowed memory ends it on every rank, and a second save at once is refused") {
  const Scratch scratch;
  on_backend(2, [&](Group world) -> Task {
    co_await save_rows(world, scratch.path());
    if (world.rank() == 0) {
      std::vector<int> lent(std::size_t{64} * 128);
      std::ignore =
          checkpoint::load(world, scratch.path(), State().add("w", Tensor::borrow(lent, {64, 128}))).work().future();
    }
    co_await world.barrier();
    if (world.rank() == 1) CHECK_FAILS(checkpoint::load(world, scratch.path(), State()), "was dropped");

    // The first save waits for a tensor that rank 1 sends only once the second has been refused.
    const Tensor late = counting({4});
    const AsyncTensor coming = world.rank() == 0 ? AsyncTensor(world.recv(late, 1).work(), late) : AsyncTensor(late);
    const Work first = checkpoint::save(world, scratch.path(), State().add("w", coming));
    while (std::ranges::distance(fs::directory_iterator(scratch.path())) < 4)
      co_await pause_for(std::chrono::milliseconds(1));
    CHECK_FAILS(save_rows(world, scratch.path()), "another save");
    if (world.rank() == 1) co_await world.send(late, 0);
    co_await first;
  });
}

TEST_CASE("a checkpoint of version 1 loads" * doctest::test_suite("once")) {
  const char* stored = std::getenv("STORED_CHECKPOINTS");
  REQUIRE(stored != nullptr);
  on_backend(2, [&](Group world) -> Task {
    const DistTensor loaded = DistTensor::zeros({5, 3}, DType::i32, DeviceMesh(world, {2}), {Shard{1}});
    std::array step{std::int64_t{0}};
    co_await checkpoint::load(world, std::string(stored) + "/version1", State().add("w", loaded).add("step", step));
    CHECK(has_same_part(loaded));
    CHECK(step[0] == 7);
  });
}

// Resharding.

TEST_CASE("a tensor moves between meshes of different ranks, each element once") {
  on_backend(6, [](Group world) -> Task {
    const std::array meshes{DeviceMesh(world, {2, 2}), DeviceMesh(world, {3, 2}),
                            DeviceMesh::from_ranks(world, {3}, {5, 1, 4}), DeviceMesh::from_ranks(world, {1}, {2})};
    RandomInts random(2);
    for (int round = 0; round < 96; ++round) {
      const Shape& shape = saved_shapes.at(round / 16 % 4);
      const DeviceMesh& from = meshes.at(round % 4);
      const DeviceMesh& to = meshes.at(round / 4 % 4);
      const DistTensor tensor = counting_on(from, random_shards(random, from, shape), shape);
      const DistTensor moved = co_await tensor.reshard(to, random_shards(random, to, shape));
      CHECK_MESSAGE(has_same_part(moved), to_string(tensor), " to ", to_string(moved));
    }
    if (world.backend() != "native") co_return;
    // Ranks 0 to 3 keep what they have, and only the two that are new get a third each.
    const DistTensor whole = co_await AsyncDistTensor(counting_on(meshes[0], {Replicate{}, Replicate{}}, {3, 1000}));
    const std::uint64_t before = world.counters().bytes_sent;
    co_await whole.reshard(meshes[1], {Shard{0}, Replicate{}});
    std::array sent{world.counters().bytes_sent - before};
    co_await world.all_reduce(sent);
    CHECK(sent[0] == 2 * 1000 * sizeof(int));
  });
}

TEST_CASE("a resharding that cannot be is refused, and one on which the ranks differ is a mismatch") {
  on_backend(2, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2});
    const DistTensor tensor = counting_on(mesh, {Replicate{}}, {4, 4});
    const DeviceMesh other(co_await world.new_subgroups(2), {2});
    CHECK_THROWS_WITH_AS(std::ignore = tensor.reshard(other, {Shard{0}}), doctest::Contains("same group"), Error);
    CHECK_THROWS_WITH_AS(std::ignore = tensor.reshard(mesh, {Partial{}}), doctest::Contains("Partial"), Error);
    const Group group = co_await world.new_subgroups(2);
    const DeviceMesh doomed(group, {2});
    CHECK_FAILS(counting_on(doomed, {Replicate{}}, {4, 4}).reshard(doomed, {Shard{world.rank()}}).work(), "mismatch");
  });
}

TEST_CASE("full_tensor fills the caller's buffer") {
  on_backend(6, [](Group world) -> Task {
    const DeviceMesh mesh(world, {3, 2});
    RandomInts random(3);
    for (int round = 0; round < 60; ++round) {
      const Shape& shape = saved_shapes.at(round % 4);
      const Placements placements = random_placements(random, 2, static_cast<int>(shape.size()), ReduceOp::sum);
      const DistTensor tensor = counting_on(mesh, placements, shape);
      const std::vector<int> expected = counting(shape, 1).to_vector<int>();
      std::vector<int> buffer(expected.size());
      co_await tensor.full_tensor(buffer);
      CHECK_MESSAGE(buffer == expected, to_string(tensor));
    }
    std::array small{0};
    CHECK_THROWS_AS(std::ignore = counting_on(mesh, {Shard{0}, Shard{0}}, {9}).full_tensor(small), Error);
    CHECK(counting_on(mesh, {Shard{0}, Shard{0}}, {9}).full_tensor({}).numel() == 9);
  });
}

}  // namespace
}  // namespace tutti::test
