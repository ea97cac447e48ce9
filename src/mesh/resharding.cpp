#include "mesh/resharding.hpp"

#include <algorithm>

#include "base/raise.hpp"
#include "group/validate.hpp"
#include "mesh/shards.hpp"

namespace tutti::mesh {
namespace {

/// Each rank's coordinate in `mesh`, or none.
std::vector<std::vector<int>> coordinates_in(const DeviceMesh& mesh, int ranks) {
  std::vector<std::vector<int>> coordinates(ranks);
  for (int index = 0; index < mesh.size(); ++index)
    coordinates[mesh.ranks()[index]] = coordinate_at(index, mesh.shape());
  return coordinates;
}

/// Says which rank gives what to which.
class ReshardingPlan {
 public:
  ReshardingPlan(const Distribution& from, const Distribution& to, int ranks)
      : from_(from), to_(to), sources_(coordinates_in(from.mesh, ranks)), targets_(coordinates_in(to.mesh, ranks)) {}

  [[nodiscard]] ShardRegion old_region(int rank) const {
    return from_.spec.region_at(from_.mesh.shape(), sources_[rank]);
  }
  [[nodiscard]] ShardRegion new_region(int rank) const { return to_.spec.region_at(to_.mesh.shape(), targets_[rank]); }

  [[nodiscard]] std::optional<ShardRegion> moved(int sender, int receiver) const {
    if (sources_[sender].empty() || targets_[receiver].empty() || !is_replica_for(sender, receiver))
      return std::nullopt;
    const ShardRegion common = intersection(old_region(sender), new_region(receiver));
    return volume_of(common) > 0 ? std::optional(common) : std::nullopt;
  }

 private:
  /// A receiver takes all from one replica of the tensor: its own if it has one, so that what it holds stays put.
  [[nodiscard]] bool is_replica_for(int sender, int receiver) const {
    int turn = receiver;
    for (int dim = 0; dim < from_.mesh.ndim(); ++dim) {
      if (!from_.spec.placements()[dim].is_replicate()) continue;
      const int size = from_.mesh.size(dim);
      if (sources_[sender][dim] != (sources_[receiver].empty() ? turn % size : sources_[receiver][dim])) return false;
      turn /= size;
    }
    return true;
  }

  const Distribution& from_;
  const Distribution& to_;
  std::vector<std::vector<int>> sources_;
  std::vector<std::vector<int>> targets_;
};

}  // namespace

Tensor describe_resharding(CallBuilder& builder, const Distribution& from, const Distribution& to,
                           const AsyncTensor& local) {
  for (const Placements& placements : {from.spec.placements(), to.spec.placements()}) {
    if (std::ranges::any_of(placements, &Placement::is_partial)) {
      reject("{} has a Partial: redistribute it on its own mesh, before or after", placements);
    }
  }
  const int own = builder.rank();
  const ReshardingPlan plan(from, to, builder.size());
  const Tensor old_part = Input(local).unfinished();
  Tensor new_part = builder.new_output(local, to.mesh.coordinate() ? plan.new_region(own).shape : Shape(0));
  std::vector<Tensor> sent(builder.size(), new_part.new_empty({0}));
  std::vector<Tensor> received = sent;
  for (int peer = 0; peer < builder.size(); ++peer) {
    if (const auto region = plan.moved(own, peer)) sent[peer] = view_of(old_part, plan.old_region(own), *region);
    if (const auto region = plan.moved(peer, own)) received[peer] = view_of(new_part, plan.new_region(own), *region);
  }
  builder.await(local);
  validate::all_to_all(builder, received, sent, {}, {});
  return new_part;
}

}  // namespace tutti::mesh
