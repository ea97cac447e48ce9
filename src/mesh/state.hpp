#pragma once

#include <tutti/cost_model.hpp>
#include <tutti/device_mesh.hpp>

#include <map>
#include <mutex>
#include <tuple>

namespace tutti::mesh {

/// `GroupOptions` that own their text, and can be compared. The default stands for none.
using Settings =
    std::tuple<std::string, std::string, std::string, std::optional<std::chrono::nanoseconds>, std::optional<int>,
               std::optional<LaunchOrder>, std::optional<GpuStreams>, std::optional<int>>;
Settings settings_of(const GroupOptions& options);

/// One dimension of a mesh.
struct Dimension {
  std::string name;  ///< Empty if the dimension has no name.
  Layout layout;     ///< One axis, of offsets into the root's ranks.
  Group group;
};

/// What the meshes that come from one root share.
class RootState {
 public:
  RootState(Group world, std::vector<int> ranks);

  [[nodiscard]] const Group& world() const noexcept { return world_; }
  [[nodiscard]] const std::vector<int>& ranks() const noexcept { return ranks_; }
  /// This rank's index in `ranks()`, if it is there.
  [[nodiscard]] std::optional<std::int64_t> position() const noexcept { return position_; }

  /// The ranks of the copy of `layout` that has this rank, or else of the first. The copies must tile the root.
  [[nodiscard]] std::vector<int> ranks_in(const Layout& layout) const;
  /// This rank's index in its copy of `layout`. This rank must be in the root.
  [[nodiscard]] std::int64_t index_in(const Layout& layout) const;

  /// A dimension along `layout`, whose group is made unless there is an equal one.
  Dimension dimension(std::string name, Layout layout, const GroupOptions& options);
  /// As `dimension`, and the root knows the result by its name from then on.
  Dimension flatten(const std::string& name, const Layout& layout, const GroupOptions& options);
  [[nodiscard]] std::vector<Dimension> flattened() const;

  /// Has `group` serve for its `ranks`, wherever no options are given.
  void adopt(std::vector<int> ranks, Group group);

 private:
  Group world_;
  std::vector<int> ranks_;
  std::optional<std::int64_t> position_;

  mutable std::recursive_mutex mutex_;
  std::map<std::pair<std::vector<int>, Settings>, Group> groups_;
  std::map<std::string, std::pair<Dimension, Settings>> flattened_;
};

/// The plans that a mesh has used lately, since a training loop asks for the same ones at every step.
class PlanCache {
 public:
  std::shared_ptr<const RedistributePlan> find(const DistSpec& from, const Placements& to,
                                               const std::vector<std::int64_t>& mesh_shape);

 private:
  static constexpr std::size_t capacity = 1024;

  std::mutex mutex_;
  std::map<std::tuple<std::vector<std::int64_t>, DType, Placements, Placements>,
           std::shared_ptr<const RedistributePlan>>
      plans_;
};

/// Throws unless there are `count` names, none of them empty or repeated.
void check_names(const DimNames& names, std::size_t count);

/// A dimension for each axis of `layout`. `names` may be empty, and so may `options`.
std::vector<Dimension> make_dimensions(RootState& root_state, const Layout& layout, const DimNames& names,
                                       const std::vector<GroupOptions>& options);

/// The dimensions' axes, in their order.
Layout layout_of(const std::vector<Dimension>& dimensions);

}  // namespace tutti::mesh

namespace tutti::detail {

/// What the handles of one mesh share.
struct MeshState {
  /// The dimensions' copies must tile the root. `origin` is null for a root.
  MeshState(std::shared_ptr<mesh::RootState> shared, std::shared_ptr<const MeshState> origin,
            std::vector<mesh::Dimension> given);

  std::shared_ptr<mesh::RootState> root_state;
  std::shared_ptr<const MeshState> root;
  std::vector<mesh::Dimension> dimensions;

  // The constructor derives these from the members above.
  Layout layout;
  std::vector<std::int64_t> shape;
  DimNames names;
  std::vector<Group> groups;
  std::vector<int> ranks;
  std::optional<std::vector<int>> coordinate;

  mutable mesh::PlanCache plans;
};

}  // namespace tutti::detail
