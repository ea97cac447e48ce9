// The cases of layout.jsonl and cost.jsonl, which need no world.
#include <tutti/cost_model.hpp>
#include <tutti/layout.hpp>

#include <cmath>

#include "conformance/json.hpp"

namespace tutti::conformance {
namespace {

Layout layout_in(const Json& json) {
  std::vector<Layout::Axis> axes;
  for (const Json& modes : json) {
    Layout::Axis& axis = axes.emplace_back();
    for (const Json& mode : modes) {
      axis.push_back({.size = integer_in<std::int64_t>(mode.at(0)), .stride = integer_in<std::int64_t>(mode.at(1))});
    }
  }
  return Layout(std::move(axes));
}

Json described(const Layout& layout) {
  Json axes = Json::array();
  for (int axis = 0; axis < layout.ndim(); ++axis) {
    const Layout fewest = layout.axis(axis).coalesce();
    Json& modes = axes.emplace_back(Json::array());
    for (const auto [size, stride] : fewest.axes().front()) modes.push_back(Json::array({size, stride}));
  }
  return {{"layout", axes}, {"sizes", layout.sizes()}, {"ranks", layout.all_ranks_from_zero()}};
}

Json constructed(const Json& test) {
  const std::vector<std::int64_t> sizes = integers_in(test.at("sizes"));
  return described(test.contains("strides") ? Layout::strided(sizes, integers_in(test["strides"]))
                                            : Layout::row_major(sizes));
}

Json layout_result(const Json& test) {
  const std::string op = test.at("op");
  if (op == "construct") return constructed(test);
  const Layout layout = layout_in(test.at("layout"));
  const auto number = [&](const char* field) { return integer_in<int>(test.at(field)); };
  if (op == "numel") return {{"numel", layout.numel()}, {"sizes", layout.sizes()}};
  if (op == "cosize") return {{"cosize", layout.cosize()}};
  if (op == "all_ranks_from_zero") return {{"ranks", layout.all_ranks_from_zero()}};
  if (op == "coalesce") return described(layout.coalesce());
  if (op == "splice") return described(layout.splice(number("start"), number("end"), layout_in(test.at("other"))));
  if (op == "composition") return described(layout.composition(layout_in(test.at("other"))));
  if (op == "complement") return described(layout.complement(number("world_size")));
  if (op == "global_ranks") return {{"groups", layout.global_ranks(number("world_size"))}};
  if (op == "check_non_overlap") return {{"injective", layout.is_injective()}, {"orthogonal", layout.is_orthogonal()}};
  require(op == "remap_to_tensor", "there is no layout operation named " + op);
  const Tensor ranks = layout.remap_to_tensor(integers_in<int>(test.at("rank_map")));
  return {{"shape", std::vector(ranks.shape().begin(), ranks.shape().end())}, {"data", ranks.to_vector<int>()}};
}

bool is_close(double got, double expected) {
  return std::isinf(expected) ? got == expected : std::abs(got - expected) <= 1e-9 * expected;
}

MeshTopology topology_in(const Json& test) {
  const Json& topo = test.at("topo");
  MeshTopology topology;
  for (const int ranks : integers_in<int>(topo.at("devices"))) {
    topology.push_back({.size = ranks,
                        .bandwidth_gib_per_s = topo.at("bandwidth").at(topology.size()),
                        .hop_latency = Microseconds(topo.at("latency").at(topology.size()).get<double>())});
  }
  if (!test.contains("devices_per_host")) return topology;
  const MeshTopology assumed =
      assumed_topology(integers_in(test.at("mesh_shape")), integer_in<int>(test["devices_per_host"]));
  const auto is_alike = [](const DimTopology& a, const DimTopology& b) {
    return a.size == b.size && is_close(a.bandwidth_gib_per_s, b.bandwidth_gib_per_s) &&
           is_close(a.hop_latency.count(), b.hop_latency.count());
  };
  require(std::ranges::equal(assumed, topology, is_alike), "the assumed topology is not " + topo.dump());
  return topology;
}

Microseconds planned_cost(const Json& test, const MeshTopology& topology) {
  const DistSpec from(integers_in(test.at("shape")), dtype_in(test), placements_in(test.at("from")));
  const Placements to = placements_in(test.at("to"));
  const RedistributePlan plan = RedistributePlan::greedy(from, to, topology);
  const Json& steps = test.at("plan");
  const auto is_alike = [](const RedistributeStep& step, const Json& recorded) {
    return recorded.at("mesh_dim") == step.mesh_dim && placement_in(recorded.at("from")) == step.from &&
           placement_in(recorded.at("to")) == step.to;
  };
  require(std::equal(plan.steps().begin(), plan.steps().end(), steps.begin(), steps.end(), is_alike),
          "the plan should be " + steps.dump() + ", but is " + to_string(plan));
  return redistribute_cost(from, to, topology);
}

Microseconds cost_result(const Json& test) {
  const std::string op = test.at("op");
  const MeshTopology topology = topology_in(test);
  if (op == "redistribute_cost") return planned_cost(test, topology);
  const auto cost_of = [&](CallKind kind) {
    return call_cost(kind, test.at("bytes_gb").get<double>() * (1 << 30), topology.at(test.at("mesh_dim")));
  };
  if (op == "allgather_cost") return cost_of(CallKind::all_gather);
  if (op == "allreduce_cost") return cost_of(CallKind::all_reduce);
  require(op == "reduce_scatter_cost", "there is no cost named " + op);
  return cost_of(CallKind::reduce_scatter);
}

}  // namespace

void run_layout(const Json& test) {
  Json got;
  if (runs_as_recorded(test, [&] { got = layout_result(test); })) require_equal(got, test.at("expected"));
}

void run_cost(const Json& test) {
  double got = 0;
  if (!runs_as_recorded(test, [&] { got = cost_result(test).count(); })) return;
  const Json& cost = test.at("cost");
  require(is_close(got, cost == "inf" ? HUGE_VAL : cost.get<double>()),
          fmt::format("the cost is {}, but should be {}", got, cost.dump()));
}

}  // namespace tutti::conformance
