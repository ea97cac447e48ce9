#include "mesh/state.hpp"

#include <algorithm>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti::mesh {

RootState::RootState(Group world, std::vector<int> ranks) : world_(std::move(world)), ranks_(std::move(ranks)) {
  if (const auto own = std::ranges::find(ranks_, world_.rank()); own != ranks_.end()) position_ = own - ranks_.begin();
}

std::int64_t RootState::index_in(const Layout& layout) const {
  // The modes of a layout that tiles are digits of the position.
  const Layout::Axis modes = layout.coalesce().axes().front();
  std::int64_t index = 0;
  for (const auto [size, stride] : modes) index = (index * size) + (*position_ / stride % size);
  return index;
}

std::vector<int> RootState::ranks_in(const Layout& layout) const {
  const std::int64_t first = position_ ? *position_ - layout(index_in(layout)) : 0;
  std::vector<int> found;
  found.reserve(layout.numel());
  for (const std::int64_t offset : layout.all_ranks_from_zero()) found.push_back(ranks_[first + offset]);
  return found;
}

Settings settings_of(const GroupOptions& options) {
  return {std::string(options.name),
          std::string(options.description),
          lower_case(options.backend),
          options.timeout.limit(),
          options.device,
          options.launch_order,
          options.streams,
          options.stream_priority};
}

Dimension RootState::dimension(std::string name, Layout layout, const GroupOptions& options) {
  Group group;
  if (position_) {
    std::pair key(ranks_in(layout), settings_of(options));
    const std::lock_guard lock(mutex_);
    if (const auto known = groups_.find(key); known != groups_.end()) {
      group = known->second;
    } else {
      const bool is_world =
          key.second == Settings() && std::ssize(key.first) == world_.size() && std::ranges::is_sorted(key.first);
      group = is_world ? world_ : world_.new_group(key.first, options).wait();  // It is ready at once.
      groups_.emplace(std::move(key), group);
    }
  }
  return {.name = std::move(name), .layout = std::move(layout), .group = std::move(group)};
}

Dimension RootState::flatten(const std::string& name, const Layout& layout, const GroupOptions& options) {
  const Settings settings = settings_of(options);
  const std::lock_guard lock(mutex_);
  auto entry = flattened_.find(name);
  if (entry == flattened_.end()) entry = flattened_.try_emplace(name, dimension(name, layout, options), settings).first;
  const auto& [known, known_settings] = entry->second;
  if (known.layout != layout) {
    reject("flatten: the name '{}' belongs to the layout {}, and not to {}: choose a new one", name, known.layout,
           layout);
  }
  if (settings != Settings() && settings != known_settings) {
    reject("flatten: '{}' was first flattened with other options: give those, none, or a new name", name);
  }
  return known;
}

std::vector<Dimension> RootState::flattened() const {
  const std::lock_guard lock(mutex_);
  std::vector<Dimension> all;
  all.reserve(flattened_.size());
  for (const auto& [name, entry] : flattened_) all.push_back(entry.first);
  return all;
}

void RootState::adopt(std::vector<int> ranks, Group group) {
  const std::lock_guard lock(mutex_);
  groups_.try_emplace({std::move(ranks), Settings()}, std::move(group));
}

std::shared_ptr<const RedistributePlan> PlanCache::find(const DistSpec& from, const Placements& to,
                                                        const std::vector<std::int64_t>& mesh_shape) {
  std::tuple key(std::vector(from.shape().begin(), from.shape().end()), from.dtype(), from.placements(), to);
  const std::lock_guard lock(mutex_);
  if (const auto known = plans_.find(key); known != plans_.end()) return known->second;
  auto plan = std::make_shared<RedistributePlan>(RedistributePlan::cheapest(from, to, assumed_topology(mesh_shape)));
  if (plans_.size() == capacity) plans_.clear();
  plans_.emplace(std::move(key), plan);
  return plan;
}

void check_names(const DimNames& names, std::size_t count) {
  if (names.size() != count) reject("the names [{}] must be one for each of {} dimensions", joined(names), count);
  for (const std::string& name : names) {
    if (name.empty()) reject("the name of a mesh dimension must not be empty");
    if (std::ranges::count(names, name) > 1) reject("'{}' is repeated in the names [{}]", name, joined(names));
  }
}

std::vector<Dimension> make_dimensions(RootState& root_state, const Layout& layout, const DimNames& names,
                                       const std::vector<GroupOptions>& options) {
  if (!options.empty() && std::ssize(options) != layout.ndim()) {
    reject("there are {} options, but must be none or one for each of {} dimensions", options.size(), layout.ndim());
  }
  std::vector<Dimension> dimensions;
  dimensions.reserve(layout.ndim());
  for (int dim = 0; dim < layout.ndim(); ++dim) {
    dimensions.push_back(root_state.dimension(names.empty() ? "" : names[dim], layout.axis(dim).coalesce(),
                                              options.empty() ? GroupOptions() : options[dim]));
  }
  return dimensions;
}

Layout layout_of(const std::vector<Dimension>& dimensions) {
  std::vector<Layout::Axis> axes;
  axes.reserve(dimensions.size());
  for (const Dimension& dimension : dimensions) axes.push_back(dimension.layout.axes().front());
  return Layout(std::move(axes));
}

}  // namespace tutti::mesh

namespace tutti::detail {

MeshState::MeshState(std::shared_ptr<mesh::RootState> shared, std::shared_ptr<const MeshState> origin,
                     std::vector<mesh::Dimension> given)
    : root_state(std::move(shared)),
      root(std::move(origin)),
      dimensions(std::move(given)),
      layout(mesh::layout_of(dimensions)),
      shape(layout.sizes()),
      ranks(root_state->ranks_in(layout)) {
  if (root_state->position()) coordinate.emplace();
  for (const mesh::Dimension& dimension : dimensions) {
    if (!dimension.name.empty()) names.push_back(dimension.name);
    if (coordinate) coordinate->push_back(static_cast<int>(root_state->index_in(dimension.layout)));
    groups.push_back(dimension.group);
  }
}

}  // namespace tutti::detail
