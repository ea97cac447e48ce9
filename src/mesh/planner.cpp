#include <tutti/cost_model.hpp>

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <tuple>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "kernels/float_mode.hpp"
#include "mesh/shards.hpp"
#include "mesh/steps.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

using Steps = std::vector<RedistributeStep>;

/// Makes the steps of one plan, each with its cost.
struct CostEvaluator {
  /// Changes `now` on one mesh dimension, and returns the step that does so.
  RedistributeStep take(Placements& now, int mesh_dim, Placement to) const {
    RedistributeStep step{.mesh_dim = mesh_dim, .from = now[mesh_dim], .to = to};
    const double before = largest_bytes(now);
    now[mesh_dim] = to;
    const std::optional<CallKind> kind = mesh::collective_for(step.from, to);
    if (!mesh::is_possible(step.from, to)) {
      step.cost = Microseconds(std::numeric_limits<double>::infinity());
    } else if (kind && topology[mesh_dim].size > 1) {
      step.cost = call_cost(*kind, std::max(before, largest_bytes(now)), topology[mesh_dim]);
    }
    return step;
  }

  /// Adds a step for each dimension that is not yet as the plan wants it, first to last.
  void finish(Placements& now, Steps& steps) const {
    const Placements& target = plan.to().placements();
    for (int dim = 0; dim < std::ssize(now); ++dim) {
      if (now[dim] != target[dim]) steps.push_back(take(now, dim, target[dim]));
    }
  }

  [[nodiscard]] double largest_bytes(const Placements& placements) const {
    auto bytes = static_cast<double>(size_of(plan.from().dtype()));
    for (const std::int64_t size : mesh::region_of(plan.from().shape(), placements, plan.mesh_shape()).shape) {
      bytes *= static_cast<double>(size);
    }
    return bytes;
  }

  const RedistributePlan& plan;
  const MeshTopology& topology;
};

/// Dijkstra's search, in which a node is a list of placements and an edge is a step.
class PlanSearch {
 public:
  explicit PlanSearch(const CostEvaluator& evaluator) : evaluator_(evaluator), goal_(evaluator.plan.to().placements()) {
    // Some dimensions are left as they are: those of one rank, and those that stay partial. Becoming partial is free,
    // and so can wait until the end.
    const Placements& start = evaluator.plan.from().placements();
    for (int dim = 0; dim < std::ssize(start); ++dim) {
      if (evaluator.topology[dim].size == 1 || (start[dim].is_partial() && start[dim] == goal_[dim])) {
        goal_[dim] = start[dim];
        continue;
      }
      if (goal_[dim].is_partial()) goal_[dim] = Replicate{};
      movable_.push_back(dim);
    }
    reach(start, {});
  }

  /// Returns the cheapest steps, or nothing if the search gives up.
  std::optional<Steps> run() {
    while (!frontier_.empty() && std::ssize(routes_) <= RedistributePlan::max_searched) {
      const Placements now = std::get<Placements>(frontier_.extract(frontier_.begin()).value());
      if (now == goal_) return steps_to(now);
      for (const int dim : movable_) {
        try_step(now, dim, Replicate{});
        for (int split = 0; split < std::ssize(evaluator_.plan.from().shape()); ++split)
          try_step(now, dim, Shard{split});
      }
    }
    return std::nullopt;
  }

 private:
  /// The best way known to some placements. Of equally cheap ones, that is the shortest.
  struct Route {
    double cost_us = 0;
    int length = 0;
    RedistributeStep last{};
  };

  /// Whether a mesh dimension after `dim` has `shard` too. Such a shard is not whole on any rank, and one that is split
  /// now would be split in the wrong order.
  [[nodiscard]] bool is_split_later(const Placements& now, int dim, Placement shard) const {
    return shard.is_shard() &&
           std::ranges::any_of(movable_, [&](int later) { return later > dim && now[later] == shard; });
  }

  void try_step(const Placements& now, int dim, Placement to) {
    if (now[dim] == to || is_split_later(now, dim, now[dim]) || is_split_later(now, dim, to)) return;
    const Route& so_far = routes_.at(now);
    Placements next = now;
    const RedistributeStep step = evaluator_.take(next, dim, to);
    reach(next, {.cost_us = so_far.cost_us + step.cost.count(), .length = so_far.length + 1, .last = step});
  }

  void reach(const Placements& placements, const Route& route) {
    const auto [entry, is_new] = routes_.try_emplace(placements, route);
    Route& best = entry->second;
    if (!is_new) {
      if (std::tie(best.cost_us, best.length) <= std::tie(route.cost_us, route.length)) return;
      frontier_.erase({best.cost_us, best.length, placements});
      best = route;
    }
    frontier_.emplace(route.cost_us, route.length, placements);
  }

  [[nodiscard]] Steps steps_to(Placements placements) const {
    Steps steps(routes_.at(placements).length);
    for (RedistributeStep& step : steps | std::views::reverse) {
      step = routes_.at(placements).last;
      placements[step.mesh_dim] = step.from;
    }
    return steps;
  }

  const CostEvaluator& evaluator_;
  Placements goal_;
  std::vector<int> movable_;
  std::map<Placements, Route> routes_;
  std::set<std::tuple<double, int, Placements>> frontier_;
};

}  // namespace

void mesh::check_possible(const Placements& from, const Placements& to) {
  for (std::size_t dim = 0; dim < from.size(); ++dim) {
    if (is_possible(from[dim], to[dim])) continue;
    reject(
        "{} on mesh dimension {} cannot become {}: it can become Replicate or a Shard, and only Replicate can "
        "become a Partial",
        from[dim], dim, to[dim]);
  }
}

RedistributePlan::RedistributePlan(const DistSpec& from, const Placements& to, const MeshTopology& topology)
    : from_(from), to_(from.shape(), from.dtype(), to) {
  for (const DimTopology& dim : topology) {
    mesh::check_topology(dim);
    mesh_shape_.push_back(dim.size);
  }
  mesh::check_placement_count(from.placements(), mesh_shape_);
  mesh::check_placement_count(to, mesh_shape_);
}

RedistributePlan RedistributePlan::cheapest(const DistSpec& from, const Placements& to, const MeshTopology& topology) {
  const kernels::DefaultFloatMode mode;  // Plans of nearly equal cost must be ranked alike on every rank.
  RedistributePlan plan(from, to, topology);
  mesh::check_possible(from.placements(), plan.to_.placements());
  const CostEvaluator evaluator{.plan = plan, .topology = topology};
  std::optional<Steps> found = PlanSearch(evaluator).run();
  if (!found) return greedy(from, to, topology);
  Placements now = from.placements();
  for (const RedistributeStep& step : *found) now[step.mesh_dim] = step.to;
  evaluator.finish(now, *found);
  plan.steps_ = std::move(*found);
  return plan;
}

RedistributePlan RedistributePlan::greedy(const DistSpec& from, const Placements& to, const MeshTopology& topology) {
  RedistributePlan plan(from, to, topology);
  const CostEvaluator evaluator{.plan = plan, .topology = topology};
  const Placements& target = plan.to_.placements();
  Placements now = from.placements();
  bool is_split = false;
  for (std::size_t dim = 0; dim < now.size(); ++dim) is_split |= now[dim].is_shard() && topology[dim].size > 1;
  // Last to first, each dimension goes straight to its target, unless that is a shard of something that an earlier
  // one has yet to split or to join. It then waits as a replica.
  for (int dim = is_split ? static_cast<int>(now.size()) : 0; dim-- > 0;) {
    Placement next = target[dim];
    for (int earlier = 0; earlier < dim && next.is_shard(); ++earlier) {
      if ((now[earlier] == next) != (target[earlier] == next)) next = Replicate{};
    }
    if (now[dim] != next) plan.steps_.push_back(evaluator.take(now, dim, next));
  }
  evaluator.finish(now, plan.steps_);
  return plan;
}

Microseconds RedistributePlan::cost() const noexcept {
  Microseconds total{};
  for (const RedistributeStep& step : steps_) total += step.cost;
  return total;
}

std::string to_string(const RedistributePlan& plan) {
  std::string text = fmt::format("{} to {} on a mesh of shape [{}]: {:.1f} us", plan.from(), plan.to().placements(),
                                 joined(plan.mesh_shape()), plan.cost().count());
  for (const RedistributeStep& step : plan.steps()) {
    const std::optional<CallKind> kind = mesh::collective_for(step.from, step.to);
    std::string way = "locally";
    if (!mesh::is_possible(step.from, step.to)) {
      way = "is impossible";
    } else if (kind && plan.mesh_shape()[step.mesh_dim] > 1) {
      way = fmt::format("by {}, {:.1f} us", name_of(*kind), step.cost.count());
    }
    text += fmt::format("\n  mesh dimension {}: {} to {} {}", step.mesh_dim, step.from, step.to, way);
  }
  return text;
}

}  // namespace tutti
