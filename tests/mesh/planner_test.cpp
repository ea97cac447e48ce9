// Placements, costs and plans, none of which needs a world.
#include <tutti/cost_model.hpp>

#include <cmath>

#include "mesh/placements.hpp"

namespace tutti::test {
namespace {

/// The placements that the steps of `plan` lead to. Each step must start from where the last ended.
Placements destination_of(const RedistributePlan& plan) {
  Placements now = plan.from().placements();
  for (const RedistributeStep& step : plan.steps()) {
    CHECK(now[step.mesh_dim] == step.from);
    now[step.mesh_dim] = step.to;
  }
  return now;
}

TEST_SUITE_BEGIN("once");

TEST_CASE("the planner is never dearer than the greedy plan, and is often cheaper") {
  RandomInts random(4);
  int cheaper = 0;
  for (int round = 0; round < 400; ++round) {
    MeshTopology topology(random.between(1, round % 20 == 0 ? 4 : 3));
    for (DimTopology& dim : topology) {
      dim = {.size = random.between(1, 5),
             .bandwidth_gib_per_s = 1.0 * random.between(1, 100),
             .hop_latency = Microseconds(random.between(0, 20))};
    }
    Shape shape;
    for (int dim = random.between(1, 3); dim > 0; --dim)
      shape.push_back(random.between(0, 1) == 0 ? random.between(0, 9) : 600);
    const auto dims = static_cast<int>(shape.size());
    const DistSpec from(shape, DType::f32,
                        random_placements(random, static_cast<int>(topology.size()), dims, ReduceOp::sum));
    const Placements to = random_target(random, from.placements(), dims, ReduceOp::sum);

    const RedistributePlan best = RedistributePlan::cheapest(from, to, topology);
    const RedistributePlan greedy = RedistributePlan::greedy(from, to, topology);
    INFO(to_string(best), "\n", to_string(greedy));
    CHECK(destination_of(best) == to);
    CHECK(destination_of(greedy) == to);
    CHECK(std::isfinite(greedy.cost().count()));
    CHECK(best.cost() <= greedy.cost());
    cheaper += best.cost() < greedy.cost() ? 1 : 0;
  }
  CHECK(cheaper > 20);
}

TEST_CASE("a plan shrinks the tensor before it reduces it, and prints its steps") {
  const DistSpec from({4096, 4096}, DType::f32, {Partial{}, Replicate{}});
  const Placements to{Replicate{}, Shard{-1}};
  const MeshTopology topology = assumed_topology({2, 8}, 8);
  CHECK(fmt::format("{}", RedistributePlan::cheapest(from, to, topology)) ==
        "f32 [4096, 4096] as [Partial(sum), Replicate] to [Replicate, Shard(1)] on a mesh of shape [2, 8]: 416.9 us\n"
        "  mesh dimension 1: Replicate to Shard(1) locally\n"
        "  mesh dimension 0: Partial(sum) to Replicate by all_reduce, 416.9 us");
  CHECK(RedistributePlan::greedy(from, to, topology).cost().count() == doctest::Approx(3251.35));
}

// Greedy reduces last, when the tensor is largest, so a search that finished would do better.
TEST_CASE("a search that gives up leaves the greedy plan") {
  const DistSpec from({8, 8, 8, 8, 8, 8}, DType::f32, {Partial{}, Shard{0}, Shard{1}, Shard{2}, Shard{3}, Shard{4}});
  const Placements to(std::vector<Placement>(6));
  const MeshTopology topology = assumed_topology({2, 2, 2, 2, 2, 2});
  const RedistributePlan plan = RedistributePlan::cheapest(from, to, topology);
  CHECK(destination_of(plan) == to);
  CHECK(plan.cost() == RedistributePlan::greedy(from, to, topology).cost());
}

TEST_CASE("an all-to-all costs the hops of one rank's part") {
  const DimTopology line{.size = 4, .bandwidth_gib_per_s = 1, .hop_latency = Microseconds(2)};
  CHECK(call_cost(CallKind::all_to_all, 1 << 30, line).count() ==
        doctest::Approx(6.6 + (3 * 2) + 750'000).epsilon(1e-9));
}

TEST_CASE("a spec knows its size and each rank's region") {
  const DistSpec spec({5, 3}, DType::f64, {Shard{0}, Shard{-2}});
  CHECK(spec.nbytes() == 120);
  CHECK(fmt::format("{}", spec) == "f64 [5, 3] as [Shard(0), Shard(0)]");
  const std::vector<std::int64_t> mesh_shape{2, 2};
  CHECK(spec.region_at(mesh_shape, std::array{0, 1}) == ShardRegion{.offset = {2, 0}, .shape = {1, 3}});
  CHECK(spec.region_at(mesh_shape, std::array{1, 0}) == ShardRegion{.offset = {3, 0}, .shape = {1, 3}});
  CHECK_REJECTED("[0, 2] is outside a mesh of shape [2, 2]", spec.region_at(mesh_shape, std::array{0, 2}));
}

TEST_CASE("shards are filled, padded and unpadded") {
  const Tensor five = Tensor::copy_of(std::array{1, 2, 3, 4, 5}).reshape({1, 5});
  const std::vector<Tensor> shards = split_into_shards(five, 1, 4);
  const std::vector<std::vector<int>> padded{{1, 2}, {3, 4}, {5, 0}, {0, 0}};
  REQUIRE(shards.size() == 4);
  for (std::size_t i = 0; i < shards.size(); ++i) {
    const std::int64_t missing = 2 - shards[i].size(1);
    const Tensor full = pad_tensor(shards[i], -1, missing);
    CHECK(full.to_vector<int>() == padded[i]);
    CHECK(unpad_tensor(full, 1, missing).to_vector<int>() == shards[i].to_vector<int>());
  }
  CHECK(fill_empty_shards({five}, 0, 2).at(2).shape() == Shape{0, 5});
  CHECK_REJECTED("count=-1", pad_tensor(five, 0, -1));
  CHECK_REJECTED("count=6 must be from 0 to 5", unpad_tensor(five, 1, 6));
  CHECK_REJECTED("must be a shard", fill_empty_shards({}, 0, 1));
}

TEST_CASE("a bad placement or topology is named, with the valid choices") {
  const DistSpec from({4, 4}, DType::i32, {Shard{0}});
  CHECK_REJECTED("Shard(2) is of no dimension of the shape [4, 4]: use Shard(-2) to Shard(1)",
                 DistSpec({4, 4}, DType::f32, {Shard{2}}));
  CHECK_REJECTED("use Replicate or Partial", DistSpec({}, DType::f32, {Shard{0}}));
  CHECK_REJECTED("mixes reductions", DistSpec({4}, DType::f32, {Partial{}, Partial{ReduceOp::max}}));
  CHECK_REJECTED("use Partial(sum)", DistSpec({4}, DType::i32, {Partial{ReduceOp::avg}, Partial{ReduceOp::avg}}));
  CHECK_REJECTED("sum, avg, product", DistSpec({4}, DType::f32, {Partial{ReduceOp::custom}}));
  CHECK_REJECTED("cannot become Partial(sum): it can become Replicate or a Shard",
                 RedistributePlan::cheapest(from, {Partial{}}, assumed_topology({2})));
  CHECK_REJECTED("one placement for each of the 2 dimensions",
                 RedistributePlan::cheapest(from, {Shard{1}}, assumed_topology({2, 2})));
  CHECK_REJECTED("bandwidth_gib_per_s=0 must be positive",
                 call_cost(CallKind::all_reduce, 8, {.bandwidth_gib_per_s = 0}));
  CHECK_REJECTED("bytes=-1", call_cost(CallKind::all_reduce, -1, {}));
  CHECK_REJECTED("ranks_per_host=0", assumed_topology({2}, 0));
}

TEST_SUITE_END();

}  // namespace
}  // namespace tutti::test
