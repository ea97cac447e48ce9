#include <tutti/device_mesh.hpp>

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "mesh/state.hpp"

namespace tutti {
namespace {

using SharedMesh = std::shared_ptr<const detail::MeshState>;

/// The row-major layout of `shape`, which may have at most `most` ranks.
Layout grid_of(const Shape& shape, int most, std::string_view owner) {
  if (shape.empty()) reject("a mesh's shape needs at least one dimension");
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 1) reject("each size in the shape {} must be at least 1", shape);
    if (size > most / count) reject("the shape {} needs more ranks than the {} of {}", shape, most, owner);
    count *= size;
  }
  return Layout::row_major({shape.begin(), shape.end()});
}

/// Checks the arguments of a new root, which `grid` is the shape of.
std::shared_ptr<mesh::RootState> new_root_state(const Group& world, const Layout& grid, const Ranks& ranks,
                                                const DimNames& names) {
  if (std::ssize(ranks) != grid.numel()) {
    reject("the shape [{}] needs {} ranks, but {} are listed", joined(grid.sizes()), grid.numel(), ranks.size());
  }
  std::vector<char> is_listed(world.size());
  for (const int rank : ranks) {
    if (rank < 0 || rank >= std::ssize(is_listed)) reject("{} is not a rank from 0 to {}", rank, world.size() - 1);
    if (std::exchange(is_listed[rank], 1) != 0) reject("rank {} is listed twice in the mesh", rank);
  }
  if (!names.empty()) mesh::check_names(names, grid.ndim());
  return std::make_shared<mesh::RootState>(world, ranks);
}

SharedMesh derive(const SharedMesh& parent, std::vector<mesh::Dimension> dimensions) {
  return std::make_shared<detail::MeshState>(parent->root_state, parent->root ? parent->root : parent,
                                             std::move(dimensions));
}

const DimNames& required_names(const DeviceMesh& mesh, std::string_view call) {
  if (mesh.names().empty()) {
    reject("{}: the dimensions of {} have no names: give them some when it is made", call, mesh);
  }
  return mesh.names();
}

DimNames names_of(const std::vector<mesh::Dimension>& dimensions) {
  DimNames names;
  for (const mesh::Dimension& dimension : dimensions) names.push_back(dimension.name);
  return names;
}

/// Throws unless the dimensions can be those of one mesh.
void check_independent(const std::vector<mesh::Dimension>& dimensions, const mesh::RootState& root_state) {
  const DimNames names = names_of(dimensions);
  mesh::check_names(names, names.size());
  const Layout layout = mesh::layout_of(dimensions);
  if (layout.tiles(std::ssize(root_state.ranks()))) return;
  reject("the dimensions [{}] overlap: they are {} of the root", joined(names), layout);
}

bool has_falling_strides(const Layout& layout) {
  return std::ranges::is_sorted(layout.coalesce().axes().front(), std::greater(), &Layout::Mode::stride);
}

/// The mesh's ranks, as the whole job numbers them.
std::vector<int> job_ranks(const detail::MeshState& mesh) {
  const auto in_job = [&all = mesh.root_state->world().global_ranks()](int rank) { return all[rank]; };
  std::vector<int> ranks(mesh.ranks.size());
  std::ranges::transform(mesh.ranks, ranks.begin(), in_job);
  return ranks;
}

}  // namespace

DeviceMesh::DeviceMesh(const Group& world, const Shape& shape, const DimNames& names,
                       const std::vector<GroupOptions>& options)
    : DeviceMesh(
          from_ranks(world, shape, grid_of(shape, world.size(), "the group").all_ranks_from_zero(), names, options)) {}

DeviceMesh DeviceMesh::from_ranks(const Group& world, const Shape& shape, const Ranks& ranks, const DimNames& names,
                                  const std::vector<GroupOptions>& options) {
  const Layout grid = grid_of(shape, world.size(), "the group");
  const std::shared_ptr<mesh::RootState> root_state = new_root_state(world, grid, ranks, names);
  return DeviceMesh(std::make_shared<detail::MeshState>(root_state, nullptr,
                                                        mesh::make_dimensions(*root_state, grid, names, options)));
}

DeviceMesh DeviceMesh::from_groups(const Group& world, const Shape& shape, const Ranks& ranks,
                                   const std::vector<Group>& groups, const DimNames& names) {
  const Layout grid = grid_of(shape, world.size(), "the group");
  const std::shared_ptr<mesh::RootState> root_state = new_root_state(world, grid, ranks, names);
  if (groups.size() != shape.size()) {
    reject("from_groups: there are {} groups, but the shape {} needs {}", groups.size(), shape, shape.size());
  }
  std::vector<mesh::Dimension> dimensions;
  for (int dim = 0; dim < grid.ndim(); ++dim) {
    const Group& group = groups[dim];
    const std::vector<int> members = root_state->position() ? root_state->ranks_in(grid.axis(dim)) : std::vector<int>();
    std::vector<int> wanted = members;
    for (int& rank : wanted) rank = world.global_rank(rank);
    if (const std::vector<int> given = group ? group.global_ranks() : std::vector<int>(); given != wanted) {
      reject("from_groups: group {} has the global ranks [{}], but must have [{}]", dim, joined(given), joined(wanted));
    }
    root_state->adopt(members, group);
    dimensions.push_back({.name = names.empty() ? "" : names[dim], .layout = grid.axis(dim), .group = group});
  }
  return DeviceMesh(std::make_shared<detail::MeshState>(root_state, nullptr, std::move(dimensions)));
}

const detail::MeshState& DeviceMesh::state() const {
  if (!state_) reject("this DeviceMesh is empty: it was never set");
  return *state_;
}

int DeviceMesh::ndim() const { return state().layout.ndim(); }
const std::vector<std::int64_t>& DeviceMesh::shape() const { return state().shape; }
const DimNames& DeviceMesh::names() const { return state().names; }
int DeviceMesh::size() const { return static_cast<int>(ranks().size()); }
int DeviceMesh::size(MeshDim dim) const { return static_cast<int>(shape()[dim_index(dim)]); }
const std::vector<int>& DeviceMesh::ranks() const { return state().ranks; }
const Layout& DeviceMesh::layout() const { return state().layout; }
DeviceMesh DeviceMesh::root() const { return state().root ? DeviceMesh(state_->root) : *this; }
const std::optional<std::vector<int>>& DeviceMesh::coordinate() const { return state().coordinate; }
const Group& DeviceMesh::group(MeshDim dim) const { return groups()[dim_index(dim)]; }
const std::vector<Group>& DeviceMesh::groups() const { return state().groups; }

int DeviceMesh::dim_index(MeshDim dim) const {
  const int count = ndim();
  std::string fault;
  if (const auto* index = std::get_if<std::int64_t>(&dim.choice_)) {
    if (*index >= -count && *index < count) return static_cast<int>(*index < 0 ? *index + count : *index);
    fault = fmt::format("the mesh has no dimension {}", *index);
  } else if (const auto* name = std::get_if<std::string_view>(&dim.choice_)) {
    const auto found = std::ranges::find(names(), *name);
    if (found != names().end()) return static_cast<int>(found - names().begin());
    fault = fmt::format("the mesh has no dimension named '{}'", *name);
  } else {
    if (count == 1) return 0;
    fault = fmt::format("the mesh has {} dimensions, so one must be chosen", count);
  }
  reject("{}: use {}{}an index from {} to {}", fault, joined(names()), names().empty() ? "" : ", or ", -count,
         count - 1);
}

int DeviceMesh::local_rank(MeshDim dim) const {
  const int index = dim_index(dim);
  if (!coordinate()) reject("rank {} is outside {}", state_->root_state->world().rank(), *this);
  return (*coordinate())[index];
}

DeviceMesh DeviceMesh::operator[](const DimNames& names) const {
  const std::size_t own_count = required_names(*this, "slicing").size();
  std::vector<mesh::Dimension> known = state_->dimensions;
  if (!state_->root) std::ranges::move(state_->root_state->flattened(), std::back_inserter(known));
  if (names.empty()) reject("a slice needs at least one of the names {}", joined(names_of(known)));

  std::vector<mesh::Dimension> chosen;
  std::vector<std::size_t> places;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(known, name, &mesh::Dimension::name);
    if (found == known.end()) reject("the mesh has no dimension named '{}': use {}", name, joined(names_of(known)));
    chosen.push_back(*found);
    places.push_back(found - known.begin());
  }
  check_independent(chosen, *state_->root_state);
  // A flattened dimension has no place among the names, so its strides decide.
  const bool is_by_strides = names.size() > 1 && std::ranges::max(places) >= own_count;
  if (is_by_strides ? !has_falling_strides(mesh::layout_of(chosen)) : !std::ranges::is_sorted(places)) {
    reject("the names [{}] must follow the mesh's order, [{}]; concatenate gives any other", joined(names),
           joined(state_->names));
  }
  return DeviceMesh(derive(state_, std::move(chosen)));
}

DeviceMesh DeviceMesh::flatten(std::string_view name, const GroupOptions& options) const {
  const DimNames& own = required_names(*this, "flatten");
  std::string chosen(name);
  if (name.empty()) {
    for (const std::string& part : own) chosen += (chosen.empty() ? "" : "_") + part;
  }
  if (own.size() == 1 && own.front() == chosen && mesh::settings_of(options) == mesh::Settings()) return *this;
  if (const DimNames taken = root().names(); std::ranges::count(taken, chosen) > 0) {
    reject("flatten: '{}' is a dimension of the root: choose a name other than {}", chosen, joined(taken));
  }
  return DeviceMesh(derive(state_, {state_->root_state->flatten(chosen, layout().coalesce(), options)}));
}

DeviceMesh DeviceMesh::unflatten(MeshDim dim, const Shape& sizes, const DimNames& names,
                                 const std::vector<GroupOptions>& options) const {
  DimNames all = required_names(*this, "unflatten");
  const int index = dim_index(dim);
  const mesh::Dimension& whole = state_->dimensions[index];
  mesh::check_names(names, sizes.size());
  all.insert(all.erase(all.begin() + index), names.begin(), names.end());
  mesh::check_names(all, all.size());

  const Layout grid = grid_of(sizes, size(index), fmt::format("'{}'", whole.name));
  if (grid.numel() != size(index)) {
    reject("unflatten: the shape {} must have the {} ranks of '{}'", sizes, size(index), whole.name);
  }
  Layout split;
  try {
    split = whole.layout.composition(grid);
  } catch (const Error&) {
    reject("unflatten: the shape {} cuts across the gaps in '{}', whose layout is {}: follow its sizes", sizes,
           whole.name, whole.layout);
  }
  const std::vector<mesh::Dimension> parts = mesh::make_dimensions(*state_->root_state, split, names, options);
  std::vector<mesh::Dimension> dimensions = state_->dimensions;
  dimensions.insert(dimensions.erase(dimensions.begin() + index), parts.begin(), parts.end());
  return DeviceMesh(derive(state_, std::move(dimensions)));
}

DeviceMesh DeviceMesh::concatenate(const std::vector<DeviceMesh>& meshes) {
  if (meshes.empty()) reject("concatenate: there must be at least one mesh");
  const std::shared_ptr<mesh::RootState>& root_state = meshes.front().state().root_state;
  std::vector<mesh::Dimension> dimensions;
  for (const DeviceMesh& part : meshes) {
    required_names(part, "concatenate");
    if (part.state_->root_state != root_state) {
      reject("concatenate: the meshes must have one root, but have {} and {}", meshes.front().root(), part.root());
    }
    std::ranges::copy(part.state_->dimensions, std::back_inserter(dimensions));
  }
  check_independent(dimensions, *root_state);
  return DeviceMesh(derive(meshes.front().state_, std::move(dimensions)));
}

bool DeviceMesh::operator==(const DeviceMesh& other) const noexcept {
  if (state_ == other.state_) return true;
  return state_ && other.state_ && shape() == other.shape() && names() == other.names() &&
         job_ranks(*state_) == job_ranks(*other.state_);
}

std::string to_string(const DeviceMesh& mesh) {
  if (!mesh) return "DeviceMesh()";
  std::vector<std::string> sizes;
  sizes.reserve(mesh.ndim());
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    sizes.push_back((mesh.names().empty() ? "" : mesh.names()[dim] + "=") + std::to_string(mesh.size(dim)));
  }
  return fmt::format("DeviceMesh({}; {})", joined(sizes), name_ranks(mesh.ranks()));
}

}  // namespace tutti

std::size_t std::hash<tutti::DeviceMesh>::operator()(const tutti::DeviceMesh& mesh) const noexcept {
  if (!mesh) return 0;
  std::uint64_t bits = tutti::mix_all(tutti::mix_all(0, mesh.shape()), tutti::job_ranks(*mesh.state_));
  for (const std::string& name : mesh.names()) bits = tutti::mix_all(bits, name);
  return bits;
}
