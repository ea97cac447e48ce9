// The cases of mesh.jsonl and redistribute.jsonl.
#include <algorithm>
#include <asio/io_context.hpp>
#include <map>

#include "conformance/case.hpp"
#include "conformance/json.hpp"
#include "support/placement.hpp"
#include "support/ranks.hpp"

namespace tutti::conformance {
namespace {

/// The meshes that one rank has made, by step.
using Meshes = std::map<int, DeviceMesh>;

DeviceMesh mesh_made_by(const Json& step, const Group& world, const Meshes& meshes) {
  const std::string op = step.at("op");
  const auto names = [&] { return step.at("names").get<std::vector<std::string>>(); };
  if (op == "create") {
    const Sizes shape = integers_in(step.at("shape"));
    if (!step.contains("ranks")) return {world, shape, names()};
    return DeviceMesh::from_ranks(world, shape, integers_in<int>(step["ranks"]), names());
  }
  if (op == "concatenate") {
    std::vector<DeviceMesh> parts;
    for (const int index : integers_in<int>(step.at("meshes"))) parts.push_back(meshes.at(index));
    return DeviceMesh::concatenate(parts);
  }
  const DeviceMesh& mesh = meshes.at(integer_in<int>(step.at("mesh")));
  if (op == "slice") return mesh[names()];
  if (op == "flatten") return mesh.flatten(step.value("name", ""));
  require(op == "unflatten", "there is no mesh operation named " + op);
  const Json& dim = step.at("dim");
  return mesh.unflatten(dim.is_string() ? MeshDim(dim.get_ref<const std::string&>()) : MeshDim(integer_in<int>(dim)),
                        integers_in(step.at("sizes")), names());
}

Json view_of(const DeviceMesh& mesh, int rank) {
  Json view{{"rank", rank}, {"ranks", mesh.ranks()}, {"coordinate", nullptr}, {"groups", Json::array()}};
  if (!mesh.coordinate()) return view;
  view["coordinate"] = *mesh.coordinate();
  Json lines = Json::array();
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    std::vector<int> ranks = mesh.group(dim).global_ranks();
    require(ranks.at(mesh.local_rank(dim)) == rank, "the local rank is not the rank in the group");
    lines.push_back(ranks);
    std::ranges::sort(ranks);
    view["groups"].push_back(ranks);
  }
  if (lines != view["groups"]) view["lines"] = lines;
  return view;
}

void check_step(const Json& expected, const DeviceMesh& mesh, int rank) {
  require_equal(mesh.shape(), expected.at("shape"));
  require_equal(static_cast<const std::vector<std::string>&>(mesh.names()), expected.at("names"));
  const auto& views = expected.at("views").get_ref<const Json::array_t&>();
  const auto own = std::ranges::find_if(views, [&](const Json& view) { return view.at("rank") == rank; });
  if (own == views.end()) return require(!mesh.coordinate(), "a member of the mesh has no view");
  require_equal(view_of(mesh, rank), *own);
}

void observe(const Json& test, int rank) {
  asio::io_context loop;
  const Group world =
      init(loop.get_executor(), {.rank = rank, .world_size = world_size_in(test), .backend = "fake"}).wait();
  Meshes meshes;
  const Json& steps = test.at("steps");
  for (int index = 0; index < std::ssize(steps); ++index) {
    const Json& step = steps.at(index);
    try {
      if (!runs_as_recorded(step, [&] { meshes.emplace(index, mesh_made_by(step, world, meshes)); })) continue;
      check_step(step.at("expected"), meshes.at(index), rank);
    } catch (const std::exception& error) {
      throw std::runtime_error(fmt::format("step {} on rank {}: {}", index, rank, error.what()));
    }
  }
}

asio::awaitable<void> redistribute(const Json& test, SharedWorld& shared) {
  const Group world = shared.everyone();
  const DType dtype = dtype_in(test);
  const DeviceMesh mesh = shared.mesh(integers_in(test.at("mesh_shape")));
  const Json& input = test.at("inputs").at(world.rank());
  const DistTensor from = DistTensor::from_local(test::placed(tensor_in(input, dtype), world), mesh,
                                                 placements_in(test.at("from")), Shape(integers_in(test.at("shape"))));
  const auto compare = [&](std::string_view what, const Tensor& result, const Json& recorded) {
    const Tensor got = test::fetched(result);
    const Tensor expected = tensor_in(recorded, dtype);
    require(equal(got, expected), fmt::format("the {} is {}, but should be {}", what, got, expected));
  };

  AsyncDistTensor to;
  if (!runs_as_recorded(test, [&] { to = from.redistribute(placements_in(test.at("to"))); })) {
    co_await world.barrier();  // The ranks must still be in step.
  } else if (test.contains("global")) {
    const Tensor whole = co_await to.full_tensor();
    compare("full tensor", whole, test["global"]);
  } else {
    const DistTensor done = co_await to;
    compare("output", done.to_local(), test.at("outputs").at(world.rank()));
  }
  compare("input", from.to_local(), input);
}

}  // namespace

void run_mesh(const Json& test) {
  const std::vector<int> observers = integers_in<int>(test.at("observers"));
  require(!observers.empty() && !test.at("steps").empty(), "the case has no observers or no steps");
  for (const int rank : observers) observe(test, rank);
}

WorldCase redistribute_case(const Json& test) {
  const int ranks = world_size_in(test);
  skip_unless_supported(ranks, ranks, dtype_in(test), std::nullopt);
  for (const Placement placement :
       test::uses_gpu() && !test.value("error", false) ? placements_in(test.at("from")) : Placements()) {
    if (placement.is_partial()) skip_unless_supported(ranks, ranks, dtype_in(test), placement.op());
  }
  return {ranks, [test](SharedWorld& world) { return redistribute(test, world); }};
}

}  // namespace tutti::conformance
