// Meshes, their collectives and their costs.
#include <asio/io_context.hpp>
#include <unordered_set>

#include "mesh/worlds.hpp"

namespace tutti::test {
namespace {

/// One rank of a world of the fake backend.
struct FakeRank {
  FakeRank(int rank, int size)
      : world(init(loop.get_executor(), {.rank = rank, .world_size = size, .backend = "fake"}).wait()) {}

  asio::io_context loop;
  Group world;
};

/// The world's numbers of the ranks that a call on `group` really reaches.
Ints gathered(const Group& world, GroupRef group) {
  return all_gather(counting({1}, world.rank()), group).to_vector<int>();
}

TEST_CASE("the first and last dimensions flatten, twice over, and unflatten again") {
  on_backend(8, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2, 2, 2}, {"dp", "cp", "tp"});
    const DeviceMesh flat = mesh[{"dp", "tp"}].flatten();
    CHECK(gathered(world, flat) == (mesh.local_rank("cp") == 0 ? Ints{0, 1, 4, 5} : Ints{2, 3, 6, 7}));
    CHECK(mesh[{"dp", "tp"}].flatten().group() == flat.group());
    CHECK(flat.flatten().group() == flat.group());
    CHECK(mesh["dp_tp"] == flat);
    CHECK(flat.root() == mesh);
    CHECK(flat.unflatten(0, {2, 2}, {"a", "b"}).groups() == mesh[{"dp", "tp"}].groups());
    co_await world.barrier();
  });
}

TEST_CASE("a mesh of one rank flattens and slices as any other") {
  on_backend(1, [](Group world) -> Task {
    const DeviceMesh mesh(world, {1, 1, 1, 1}, {"a", "b", "c", "d"});
    CHECK(gathered(world, mesh[{"b", "d"}].flatten()) == Ints{0});
    CHECK(mesh[{"a", "b_d"}].names() == DimNames{"a", "b_d"});
    CHECK(mesh.flatten().size() == 1);
    CHECK(mesh["a_b_c_d"].local_rank() == 0);
    co_return;
  });
}

TEST_CASE("a permuted part of the world keeps mesh order, and may have a backend per dimension") {
  on_backend(5, [](Group world) -> Task {
    const std::string other = real_backends().back();
    const DeviceMesh mesh = DeviceMesh::from_ranks(
        world, {2, 2}, {4, 1, 3, 0}, {"dp", "tp"},
        {{.name = "data", .backend = "native"}, {.backend = other, .timeout = std::chrono::seconds(77)}});
    if (world.rank() == 2) {
      CHECK(!mesh.coordinate());
      CHECK(!mesh.group("tp"));
      CHECK_REJECTED("rank 2 is outside", mesh.local_rank("tp"));
      CHECK(DistTensor::distribute(counting({4}), mesh, {Shard{0}, Replicate{}}).full_tensor().numel() == 0);
    } else {
      CHECK(gathered(world, {mesh, "tp"}) == (mesh.local_rank(0) == 0 ? Ints{4, 1} : Ints{3, 0}));
      CHECK(gathered(world, {mesh, 0}) == (mesh.local_rank(-1) == 0 ? Ints{4, 3} : Ints{1, 0}));
      CHECK(gathered(world, mesh.flatten()) == mesh.ranks());
      CHECK(mesh.group("dp").name() == "data");
      CHECK(mesh.group("dp").backend() == "native");
      CHECK(mesh.group("tp").backend() == other);
      CHECK(mesh.group("tp").timeout() == std::chrono::seconds(77));
    }
    co_await world.barrier();
  });
}

TEST_CASE("the mesh collectives work along one dimension") {
  on_backend(6, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2, 3}, {"dp", "tp"});
    const int dp = mesh.local_rank("dp");
    const int tp = mesh.local_rank("tp");
    const Tensor value = counting({1}, world.rank());
    co_await mesh_broadcast(value, mesh, "tp", 2);
    CHECK(value.at<int>(0) == (3 * dp) + 2);
    const std::vector<Tensor> parts = dp == 1 ? counting({2}, 10 * tp).chunk(2) : std::vector<Tensor>();
    co_await mesh_scatter(value, parts, mesh, "dp", 1);
    CHECK(value.at<int>(0) == (10 * tp) + dp);

    const Tensor sum = co_await all_reduce(value, {mesh, "tp"});
    CHECK(sum.at<int>(0) == 30 + (3 * dp));
    const Tensor most = co_await all_reduce(value, mesh[{"dp", "tp"}].flatten(), {.op = ReduceOp::max});
    CHECK(most.at<int>(0) == 21);

    const Tensor whole = counting({6, 4}, dp);
    const std::uint64_t calls = mesh.group("tp").counters().calls;
    const Tensor columns = co_await shard_dim_all_to_all(whole.narrow(0, 2 * tp, 2), 0, -1, mesh, "tp");
    CHECK(columns.shape() == Shape{6, tp == 2 ? 0 : 2});
    CHECK(columns.to_vector<int>() == split_into_shards(whole, 1, 3)[tp].to_vector<int>());
    CHECK(mesh.group("tp").counters().calls == calls + 1);
    CHECK_REJECTED("must be different dimensions", shard_dim_all_to_all(whole, 1, -1, mesh, "tp"));

    const Tensor odd = counting({world.rank() == 4 ? 3 : 2, 2});
    co_await check_tensor_meta(odd, mesh, TensorMeta::dtype);
    const std::optional<Error> error = co_await failure_of(check_tensor_meta(odd, mesh));
    check_error(error, errc::mismatch, "rank 0 has i32 [2, 2] but rank 1 has i32 [3, 2]");
    co_await world.barrier();
  });
}

TEST_CASE("a measured topology is the same on every rank, and can be planned with") {
  on_backend(4, [](Group world) -> Task {
    const DeviceMesh mesh(world, {2, 1, 2});
    const MeshTopology topology = co_await measure_topology(mesh);
    std::vector<double> figures;
    for (const int dim : {0, 2}) {
      CHECK(topology[dim].hop_latency > Microseconds(0));
      CHECK(topology[dim].bandwidth_gib_per_s != DimTopology().bandwidth_gib_per_s);
      figures.push_back(topology[dim].hop_latency.count());
      figures.push_back(topology[dim].bandwidth_gib_per_s);
    }
    CHECK(broadcast(figures, 3, world).to_vector<double>() == figures);
    const DistTensor tensor = DistTensor::distribute(counting({3, 3}), mesh, {Shard{0}, Replicate{}, Shard{1}});
    const RedistributePlan plan = RedistributePlan::cheapest(tensor.spec(), {Shard{1}, Shard{1}, Shard{0}}, topology);
    CHECK(tensor.redistribute(plan).full_tensor().to_vector<int>() == counting({9}).to_vector<int>());
    co_await world.barrier();
  });
}

TEST_CASE("one rank can estimate calls alone, and nothing is sent") {
  on_backend(2, [](Group world) -> Task {
    if (world.rank() == 1) {
      const DimTopology line{.size = 2};
      const TimeEstimator estimator;
      const Group shadow = estimator.shadow(world, line);
      const Tensor data = counting({1000});
      co_await shadow.all_reduce(data);
      co_await all_gather(data, shadow);
      CHECK(estimator.total() ==
            call_cost(CallKind::all_reduce, 4000, line) + call_cost(CallKind::all_gather, 8000, line));
      CHECK(world.counters().calls == 0);
    }
    const Group later = co_await world.new_group({0, 1});
    CHECK(gathered(world, later) == Ints{0, 1});
  });
}

TEST_SUITE_BEGIN("once");

TEST_CASE("the estimator prices a redistribution as its plan does, and a flattened group by its slowest link") {
  const FakeRank alone(0, 64);
  const MeshTopology topology = assumed_topology({8, 8}, 8);
  const TimeEstimator estimator;
  const DeviceMesh mesh = estimator.shadow(DeviceMesh(alone.world, {8, 8}, {"dp", "tp"}), topology);
  const DistTensor tensor = DistTensor::from_local(counting({8, 100}), mesh, {Partial{}, Shard{0}}, {64, 100});
  const RedistributePlan plan = RedistributePlan::cheapest(tensor.spec(), {Shard{0}, Shard{1}}, topology);
  tensor.redistribute(plan).wait();
  CHECK(estimator.total() == plan.cost());
  CHECK(estimator.calls().size() == 2);

  estimator.clear();
  CHECK_REJECTED("root=64", mesh.flatten().group().broadcast(counting({1}), 64));
  mesh.flatten().group().gather({}, counting({1}), 3).wait();
  DimTopology slowest = topology[0];
  slowest.size = 64;
  REQUIRE(estimator.calls().size() == 1);
  CHECK(estimator.calls()[0].bytes == 256);
  CHECK(estimator.calls()[0].topology == slowest);
  CHECK_REJECTED("size=1 in dimension 0, which must be 64", estimator.shadow(alone.world, DimTopology()));
}

TEST_CASE("a mesh of 65,536 ranks is sliced without a call or a new group") {
  const FakeRank alone(40'000, 65'536);
  const DeviceMesh mesh(alone.world, {16, 64, 8, 8}, {"pp", "dp", "cp", "tp"});
  CHECK(mesh.coordinate() == Ints{9, 49, 0, 0});
  const DeviceMesh slice = mesh[{"dp", "tp"}];
  CHECK(slice.ranks().front() == 9 * 4096);
  CHECK(slice.ranks().back() == (9 * 4096) + (63 * 64) + 7);
  CHECK(slice.groups() == std::vector{mesh.group("dp"), mesh.group("tp")});
  CHECK(mesh.flatten().group() == alone.world);
  CHECK(alone.world.counters().calls == 0);
}

TEST_CASE("meshes compare, hash and print by shape, names and ranks") {
  const FakeRank alone(1, 4);
  const Group& world = alone.world;
  const DeviceMesh mesh(world, {2, 2}, {"dp", "tp"});
  const std::vector groups{world.new_group({1, 3}).wait(), world.new_group({0, 1}).wait()};
  const DeviceMesh adopted = DeviceMesh::from_groups(world, {2, 2}, {0, 1, 2, 3}, groups, {"dp", "tp"});
  CHECK(adopted["tp"].group() == groups[1]);
  const std::unordered_set<DeviceMesh> equal{mesh, adopted, DeviceMesh::concatenate({mesh["dp"], mesh["tp"]})};
  CHECK(equal.size() == 1);
  CHECK(DeviceMesh(groups[0], {2}, "dp") == mesh["dp"]);
  CHECK(mesh != DeviceMesh(world, {2, 2}));
  CHECK(mesh != DeviceMesh::from_ranks(world, {2, 2}, {1, 0, 2, 3}, {"dp", "tp"}));
  CHECK(mesh != DeviceMesh());
  CHECK(fmt::format("{}", mesh["dp"]) == "DeviceMesh(dp=2; ranks 1, 3)");
  CHECK_REJECTED("group 0 has the global ranks [0, 1], but must have [1, 3]",
                 DeviceMesh::from_groups(world, {2, 2}, {0, 1, 2, 3}, {groups[1], groups[0]}));
}

TEST_CASE("a bad name or shape is named, with the valid choices") {
  const FakeRank alone(0, 8);
  const Group& world = alone.world;
  const DeviceMesh mesh(world, {2, 4}, {"dp", "tp"});
  CHECK_REJECTED("no dimension named 'pp': use dp, tp", mesh["pp"]);
  CHECK_REJECTED("no dimension named 'pp': use dp, tp, or an index from -2 to 1", mesh.group("pp"));
  CHECK_REJECTED("no dimension 2: use dp, tp", mesh.size(2));
  CHECK_REJECTED("one must be chosen: use dp, tp", all_reduce(counting({1}), mesh));
  CHECK_REJECTED("[tp, dp] must follow the mesh's order, [dp, tp]", mesh[{"tp", "dp"}]);
  CHECK_REJECTED("choose a name other than dp, tp", mesh.flatten("dp"));
  CHECK_REJECTED("the shape [3] must have the 4 ranks of 'tp'", mesh.unflatten("tp", {3}, "a"));
  CHECK_REJECTED("[dp_tp, tp] overlap", DeviceMesh::concatenate({mesh.flatten(), mesh["tp"]}));
  CHECK_REJECTED("the shape [3, 3] needs more ranks than the 8", DeviceMesh(world, {3, 3}));
  CHECK_REJECTED("[2, 0] must be at least 1", DeviceMesh(world, {2, 0}));
  CHECK_REJECTED("[dp] must be one for each of 2", DeviceMesh(world, {2, 4}, "dp"));
  CHECK_REJECTED("8 is not a rank from 0 to 7", DeviceMesh::from_ranks(world, {2}, {0, 8}));
  CHECK_REJECTED("native", DeviceMesh(world, {8}, "dp", {{.backend = "smoke"}}));
  CHECK_REJECTED("is empty", DeviceMesh().size());
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
