#pragma once

#include <tutti/group.hpp>
#include <tutti/layout.hpp>

#include <functional>
#include <optional>
#include <string>
#include <variant>

namespace tutti {

namespace detail {
struct MeshState;
}  // namespace detail

/// Names of a mesh's dimensions: `"tp"`, `{"dp", "tp"}`, or a vector of strings.
class DimNames : public std::vector<std::string> {
 public:
  // No `initializer_list`: g++ 12 rejects those inside a `co_await` expression.
  template <std::convertible_to<std::string_view>... Each>
  DimNames(const Each&... names) {
    (emplace_back(names), ...);
  }
  DimNames(std::vector<std::string> names) noexcept : vector(std::move(names)) {}
};

/// An argument that picks a dimension of a mesh: a name, or an index, which counts from the end if it is negative.
/// `{}` is the dimension of a mesh that has only one.
class MeshDim {
 public:
  constexpr MeshDim() noexcept = default;
  template <std::integral Index>
  constexpr MeshDim(Index index) noexcept : choice_(static_cast<std::int64_t>(index)) {}
  template <std::convertible_to<std::string_view> Name>
  constexpr MeshDim(const Name& name) noexcept : choice_(std::string_view(name)) {}

 private:
  friend class DeviceMesh;
  std::variant<std::monostate, std::int64_t, std::string_view> choice_;
};

/// A copyable handle to ranks that are arranged in a grid, with a group along each dimension. Any thread may use it.
///
/// Ranks are numbered as in the group that the root mesh was made from, its `world`. Nothing here sends anything or
/// waits. As with `Group::new_group`, the ranks must make, flatten and unflatten meshes in the same order; any rank
/// may slice or concatenate at any time. The meshes of one root share the groups that have equal ranks and options,
/// and `world` itself serves for a dimension that is all of it, in order and without options.
/// A bad argument throws `errc::invalid_argument`.
class TUTTI_API DeviceMesh {
 public:
  /// No mesh. Its other members throw.
  DeviceMesh() = default;
  explicit operator bool() const noexcept { return state_ != nullptr; }

  /// The first ranks of `world`, in row-major order. `names` and `options` are empty, or have an entry per dimension.
  DeviceMesh(const Group& world, const Shape& shape, const DimNames& names = {},
             const std::vector<GroupOptions>& options = {});

  /// A mesh of any distinct `ranks` of `world`.
  static DeviceMesh from_ranks(const Group& world, const Shape& shape, const Ranks& ranks, const DimNames& names = {},
                               const std::vector<GroupOptions>& options = {});

  /// A mesh of groups that exist: for each dimension, that of the ranks in line with this one, in mesh order.
  /// A rank that is outside the mesh gives empty groups. For a mesh of one group, use `DeviceMesh(group, {size})`.
  static DeviceMesh from_groups(const Group& world, const Shape& shape, const Ranks& ranks,
                                const std::vector<Group>& groups, const DimNames& names = {});

  /// The number of dimensions.
  [[nodiscard]] int ndim() const;
  /// The number of ranks along each dimension.
  [[nodiscard]] const std::vector<std::int64_t>& shape() const;
  /// The dimensions' names. Empty if they have none.
  [[nodiscard]] const DimNames& names() const;
  /// The index of a dimension, from 0.
  [[nodiscard]] int dim_index(MeshDim dim) const;
  /// The number of ranks, in all or along one dimension.
  [[nodiscard]] int size() const;
  [[nodiscard]] int size(MeshDim dim) const;
  /// The ranks, in row-major order.
  [[nodiscard]] const std::vector<int>& ranks() const;
  /// Where the ranks lie among the root's, counted from the first.
  [[nodiscard]] const Layout& layout() const;
  /// The mesh that this one was derived from, through any number of steps, or else itself.
  [[nodiscard]] DeviceMesh root() const;

  /// This rank's index along each dimension. Empty if it is outside the mesh.
  [[nodiscard]] const std::optional<std::vector<int>>& coordinate() const;
  /// This rank's index along `dim`, which is also its rank in that group. Throws if it is outside the mesh.
  [[nodiscard]] int local_rank(MeshDim dim = {}) const;
  /// The ranks in line with this one along `dim`, numbered in mesh order. No group if it is outside the mesh.
  [[nodiscard]] const Group& group(MeshDim dim = {}) const;
  /// The group of each dimension.
  [[nodiscard]] const std::vector<Group>& groups() const;

  /// The part of the mesh, along these dimensions, that has this rank; if none has, the first. The names must be in
  /// the mesh's order. A root also knows the names that were flattened from it or from its descendants.
  [[nodiscard]] DeviceMesh operator[](const DimNames& names) const;

  /// The same ranks along one dimension, by default named as in "dp_tp". Doing it again gives the same group.
  DeviceMesh flatten(std::string_view name = {}, const GroupOptions& options = {}) const;

  /// The same ranks with `dim` split into several. `options` is empty, or has an entry for each of them.
  [[nodiscard]] DeviceMesh unflatten(MeshDim dim, const Shape& sizes, const DimNames& names,
                                     const std::vector<GroupOptions>& options = {}) const;

  /// The mesh that has the dimensions of all `meshes`, which must have one root and must not overlap.
  static DeviceMesh concatenate(const std::vector<DeviceMesh>& meshes);

  /// Whether the shapes, the names and the ranks in the whole job are equal. The groups need not be.
  bool operator==(const DeviceMesh& other) const noexcept;

 private:
  friend class DistTensor;
  friend class TimeEstimator;
  friend struct std::hash<DeviceMesh>;

  explicit DeviceMesh(std::shared_ptr<const detail::MeshState> state) noexcept : state_(std::move(state)) {}
  [[nodiscard]] const detail::MeshState& state() const;

  std::shared_ptr<const detail::MeshState> state_;
};

/// "DeviceMesh(dp=2, tp=2; ranks 0, 1, 2, 3)". A long list of ranks is cut short.
TUTTI_API std::string to_string(const DeviceMesh& mesh);

}  // namespace tutti

/// Agrees with `==`, so a mesh can be the key of a map.
template <>
struct std::hash<tutti::DeviceMesh> {
  TUTTI_API std::size_t operator()(const tutti::DeviceMesh& mesh) const noexcept;
};

template <>
struct fmt::formatter<tutti::DeviceMesh> : tutti::detail::Formatter {};
