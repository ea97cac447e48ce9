#include <tutti/placement.hpp>

#include <algorithm>
#include <numeric>
#include <optional>

#include "base/raise.hpp"
#include "base/text.hpp"
#include "mesh/shards.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

Shard checked_shard(Placement shard, const Shape& shape) {
  const auto ndim = static_cast<int>(shape.size());
  if (ndim == 0) reject("{} cannot split a tensor without dimensions: use Replicate or Partial", shard);
  if (shard.dim() < -ndim || shard.dim() >= ndim) {
    reject("{} is of no dimension of the shape {}: use Shard({}) to Shard({})", shard, shape, -ndim, ndim - 1);
  }
  return {wrap_dim(shard.dim(), ndim)};
}

void check_partials(const Placements& placements, DType dtype) {
  const bool is_integer = visit_dtype(dtype, []<class T>(std::type_identity<T>) { return std::is_integral_v<T>; });
  std::optional<ReduceOp> earlier;
  for (const Placement placement : placements) {
    if (!placement.is_partial()) continue;
    const ReduceOp op = placement.op();
    if (op > ReduceOp::bxor) reject("{} must be of sum, avg, product, min, max, band, bor or bxor", placement);
    if (earlier && op != *earlier) reject("{} mixes reductions: each Partial must be of the same one", placements);
    if (earlier && op == ReduceOp::avg && is_integer) {
      reject("{} of {} would round more than once: use Partial(sum), or flatten those dimensions", placements, dtype);
    }
    earlier = op;
  }
}

std::vector<Tensor> with_empty_shards(std::vector<Tensor> shards, std::int64_t dim, int count, std::string_view call) {
  const Tensor empty = shards.front().narrow(dim, 0, 0);
  if (count == 0) return shards;
  std::vector<Tensor> all = reserve_views(std::ssize(shards) + count, call);
  std::ranges::move(shards, std::back_inserter(all));
  all.insert(all.end(), count, empty);
  return all;
}

}  // namespace

mesh::Interval mesh::shard_interval(std::int64_t size, std::int64_t count, std::int64_t index) noexcept {
  if (size == 0) return {};
  const std::int64_t each = ((size - 1) / count) + 1;
  const std::int64_t start = index > size / each ? size : index * each;
  return {.start = start, .length = std::min(each, size - start)};
}

ShardRegion mesh::region_of(const Shape& shape, const Placements& placements, std::span<const std::int64_t> mesh_shape,
                            std::span<const int> coordinate) noexcept {
  ShardRegion region{.offset = shape, .shape = shape};
  std::ranges::fill(region.offset, 0);
  for (std::size_t i = 0; i < placements.size(); ++i) {
    if (!placements[i].is_shard()) continue;
    const int dim = placements[i].dim();
    const Interval own = shard_interval(region.shape[dim], mesh_shape[i], coordinate.empty() ? 0 : coordinate[i]);
    region.offset[dim] += own.start;
    region.shape[dim] = own.length;
  }
  return region;
}

ShardRegion mesh::intersection(const ShardRegion& first, const ShardRegion& second) noexcept {
  ShardRegion common = first;
  for (std::size_t dim = 0; dim < first.shape.size(); ++dim) {
    common.offset[dim] = std::max(first.offset[dim], second.offset[dim]);
    const std::int64_t end = std::min(first.offset[dim] + first.shape[dim], second.offset[dim] + second.shape[dim]);
    common.shape[dim] = std::max<std::int64_t>(end - common.offset[dim], 0);
  }
  return common;
}

std::int64_t mesh::volume_of(const ShardRegion& region) noexcept {
  if (std::ranges::count(region.shape, 0) > 0) return 0;  // The other sizes may then overflow.
  return std::accumulate(region.shape.begin(), region.shape.end(), std::int64_t{1}, std::multiplies());
}

Tensor mesh::view_of(Tensor tensor, const ShardRegion& held, const ShardRegion& part) {
  for (int dim = 0; dim < tensor.ndim(); ++dim)
    tensor = tensor.narrow(dim, part.offset[dim] - held.offset[dim], part.shape[dim]);
  return tensor;
}

std::vector<int> mesh::coordinate_at(int index, std::span<const std::int64_t> mesh_shape) {
  std::vector<int> coordinate(mesh_shape.size());
  for (std::size_t dim = mesh_shape.size(); dim-- > 0; index /= static_cast<int>(mesh_shape[dim])) {
    coordinate[dim] = index % static_cast<int>(mesh_shape[dim]);
  }
  return coordinate;
}

void mesh::check_placement_count(const Placements& placements, std::span<const std::int64_t> mesh_shape) {
  if (placements.size() == mesh_shape.size()) return;
  reject("{} must have one placement for each of the {} dimensions of a mesh of shape [{}]", placements,
         mesh_shape.size(), joined(mesh_shape));
}

DistSpec::DistSpec(const Shape& shape, DType dtype, Placements placements)
    : shape_(shape), dtype_(dtype), placements_(std::move(placements)) {
  checked_numel(shape, dtype);
  check_partials(placements_, dtype);
  for (Placement& placement : placements_) {
    if (placement.is_shard()) placement = checked_shard(placement, shape);
  }
}

std::int64_t DistSpec::nbytes() const {
  return checked_numel(shape_, dtype_) * static_cast<std::int64_t>(size_of(dtype_));
}

ShardRegion DistSpec::region_at(std::span<const std::int64_t> mesh_shape, std::span<const int> coordinate) const {
  mesh::check_placement_count(placements_, mesh_shape);
  const auto is_within = [](int index, std::int64_t size) { return index >= 0 && index < size; };
  if (!std::ranges::equal(coordinate, mesh_shape, is_within)) {
    reject("the coordinate [{}] is outside a mesh of shape [{}]", joined(coordinate), joined(mesh_shape));
  }
  return mesh::region_of(shape_, placements_, mesh_shape, coordinate);
}

std::vector<Tensor> split_into_shards(const Tensor& tensor, std::int64_t dim, int count) {
  std::vector<Tensor> shards = tensor.chunk(count, dim);
  const int missing = count - static_cast<int>(shards.size());
  return with_empty_shards(std::move(shards), dim, missing, "split_into_shards");
}

std::vector<Tensor> fill_empty_shards(std::vector<Tensor> shards, std::int64_t dim, int count) {
  if (shards.empty()) reject("fill_empty_shards: there must be a shard to take the shape from");
  if (count < 0) reject("fill_empty_shards: count={} must not be negative", count);
  return with_empty_shards(std::move(shards), dim, count, "fill_empty_shards");
}

Tensor pad_tensor(const Tensor& tensor, std::int64_t dim, std::int64_t count) {
  Shape shape = tensor.shape();
  std::int64_t& size = shape[wrap_dim(dim, tensor.ndim())];
  if (count < 0 || __builtin_add_overflow(size, count, &size)) reject("pad_tensor: count={} is not a size", count);
  if (count == 0) return tensor;
  Tensor padded = tensor.new_zeros(shape);
  padded.narrow(dim, 0, tensor.size(dim)).copy_from(tensor);
  return padded;
}

Tensor unpad_tensor(const Tensor& tensor, std::int64_t dim, std::int64_t count) {
  const std::int64_t size = tensor.size(dim);
  if (count < 0 || count > size) reject("unpad_tensor: count={} must be from 0 to {}", count, size);
  return tensor.narrow(dim, 0, size - count);
}

std::string to_string(Placement placement) {
  if (placement.is_shard()) return fmt::format("Shard({})", placement.dim());
  return placement.is_partial() ? fmt::format("Partial({})", placement.op()) : "Replicate";
}

std::string to_string(const Placements& placements) { return fmt::format("[{}]", joined(placements)); }

std::string to_string(const DistSpec& spec) {
  return fmt::format("{} {} as {}", spec.dtype(), spec.shape(), spec.placements());
}

}  // namespace tutti
