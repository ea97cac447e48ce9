#include "checkpoint/parts.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "checkpoint/index.hpp"
#include "checkpoint/safetensors.hpp"
#include "mesh/shards.hpp"

namespace tutti::checkpoint {
namespace {

constexpr std::int64_t slab_bytes = 1 << 20;

std::optional<Part> part_of(const std::string& name, const Input& tensor) {
  const Shape& shape = tensor.unfinished().shape();
  return Part{.name = name, .local = tensor, .whole = shape, .region = mesh::region_of(shape, {}, {}), .tiling = 0};
}

std::optional<Part> part_of(const std::string& name, const DistTensor& tensor) {
  const DeviceMesh& mesh = tensor.mesh();
  if (!mesh) reject("the tensor '{}' is on no mesh", name);
  std::uint64_t tiling = 0;
  for (int dim = 0; dim < mesh.ndim(); ++dim) {
    const Placement placement = tensor.placements()[dim];
    if (placement.is_partial())
      reject("the tensor '{}' is {}: redistribute it to have no Partial", name, tensor.placements());
    if (placement.is_shard() && mesh.size(dim) > 1) tiling = mix(mix(tiling, placement.dim()), mesh.size(dim));
  }
  if (!mesh.coordinate()) return std::nullopt;
  return Part{.name = name,
              .local = tensor.to_local(),
              .whole = tensor.shape(),
              .region = tensor.spec().region_at(mesh.shape(), *mesh.coordinate()),
              .tiling = tiling};
}

}  // namespace

State& State::insert(std::string name, Entry entry) {
  if (entries_.contains(name)) reject("the state already has a tensor '{}'", name);
  entries_.emplace(std::move(name), std::move(entry));
  return *this;
}

std::vector<Part> parts_of(const State& state) {
  std::vector<Part> parts;
  for (const auto& [name, entry] : state.entries()) {
    if (!is_storable_name(name)) reject("a tensor's name must be UTF-8, and not '__metadata__'");
    std::optional<Part> part = std::visit([&name](const auto& tensor) { return part_of(name, tensor); }, entry);
    if (!part) continue;
    if (stored_name_of(part->dtype()).empty())
      raise(errc::unsupported, "the tensor '{}' is {}, which safetensors lacks", name, part->dtype());
    if (part->local.unfinished().device().type != DeviceType::cpu)
      raise(errc::unsupported, "the tensor '{}' is not on the CPU: see cuda::copy", name);
    parts.push_back(*std::move(part));
  }
  return parts;
}

std::vector<Input> locals_of(const State& state) {
  std::vector<Input> locals;
  for (const auto& [name, entry] : state.entries()) {
    const auto* sharded = std::get_if<DistTensor>(&entry);
    locals.push_back(sharded != nullptr ? Input(sharded->to_local()) : std::get<Input>(entry));
  }
  return locals;
}

void for_each_slab(const ShardRegion& region, DType dtype, const std::function<void(const ShardRegion&)>& visit) {
  const std::int64_t bytes = mesh::volume_of(region) * static_cast<std::int64_t>(size_of(dtype));
  if (bytes == 0) return;
  if (bytes <= slab_bytes) return visit(region);
  const std::size_t dim =
      std::ranges::find_if(region.shape, [](std::int64_t size) { return size > 1; }) - region.shape.begin();
  const std::int64_t step = std::max<std::int64_t>(slab_bytes / (bytes / region.shape[dim]), 1);
  ShardRegion slab = region;
  for (std::int64_t done = 0; done < region.shape[dim]; done += step) {
    slab.offset[dim] = region.offset[dim] + done;
    slab.shape[dim] = std::min(step, region.shape[dim] - done);
    for_each_slab(slab, dtype, visit);
  }
}

}  // namespace tutti::checkpoint
