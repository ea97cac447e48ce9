#include "mesh/collectives.hpp"

#include <tutti/cuda.hpp>
#include <tutti/functional.hpp>

#include <algorithm>

#include "base/error_context.hpp"
#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/call_launcher.hpp"
#include "group/validate.hpp"
#include "mesh/shards.hpp"
#include "tensor/geometry.hpp"

namespace tutti::mesh {
namespace {

std::vector<AsyncTensor> pending_shards(const AsyncTensor& tensor, int dim, int count) {
  std::vector<AsyncTensor> shards;
  for (const Tensor& shard : split_into_shards(Input(tensor).unfinished(), dim, count)) {
    shards.emplace_back(tensor.work(), shard);
  }
  return shards;
}

/// Allocates this rank's shard of `whole`.
Tensor allocate_shard(const CallBuilder& builder, const AsyncTensor& like, Shape whole, int dim) {
  whole[dim] = shard_interval(whole[dim], builder.size(), builder.rank()).length;
  return builder.new_output(like, whole);
}

/// The most bytes that the caller's thread fills. A longer tensor is filled by the world, in slices.
constexpr std::int64_t most_filled_at_once_bytes = std::int64_t{64} << 10;

/// The one element that `op`, which is `sum`, `product` or `bxor`, can combine with any other without changing it.
/// For a sum of floats that is -0.0, since +0.0 would turn a -0.0 into itself.
Tensor identity_of(ReduceOp op, DType dtype) {
  const float value = op == ReduceOp::product ? 1.0F : -0.0F;
  Tensor identity = Tensor::zeros({}, dtype);
  visit_dtype(dtype, [&]<class T>(std::type_identity<T>) {
    if constexpr (requires { typename T::value_type; }) {
      identity.at<T>() = T(value, -0.0F);
    } else if constexpr (!std::is_enum_v<T>) {
      identity.at<T>() = static_cast<T>(value);
    }
  });
  return identity;
}

/// A group of only this rank, for a local copy. A failed input can take it down without harm.
Group lone_group_in(const Group& group) {
  const std::string_view backend = group.backend() == fake_backend ? fake_backend : default_backends;
  return group.new_group({group.rank()}, {.backend = backend}).wait();
}

}  // namespace

Work DimGroup::start(CallKind kind, const std::function<void(CallBuilder&)>& describe) const {
  Work work = CallLauncher(group, name, kind, options).start([&](CallBuilder& builder) {
    describe(builder);
    builder.hash_into_signature(digest);
    if (started != nullptr) started->emplace_back();
  });
  if (started != nullptr) started->back() = work;
  return work;
}

AsyncTensor DimGroup::broadcast(const AsyncTensor& input, int root) const {
  Tensor output;
  const Work work = start(CallKind::broadcast, [&](CallBuilder& builder) {
    output = builder.new_output(input, input.shape());
    validate::broadcast(builder, output, input, root);
  });
  return {work, output};
}

// This is an all-to-all in which only the root sends, since the parts of a scatter must be equal.
AsyncTensor DimGroup::scatter(const AsyncTensor& input, int dim, int root) const {
  Tensor output;
  const Work work = start(CallKind::all_to_all, [&](CallBuilder& builder) {
    output = allocate_shard(builder, input, input.shape(), dim);
    std::vector<Tensor> received(group.size(), output.new_empty({0}));
    const Inputs sent = group.rank() == root ? Inputs(pending_shards(input, dim, group.size())) : Inputs(received);
    received[root] = output;
    if (group.rank() != root) builder.await(input);
    validate::all_to_all(builder, received, sent, {}, {});
  });
  return {work, output};
}

AsyncTensor DimGroup::all_gather(const AsyncTensor& input, const Shape& whole, int dim) const {
  Tensor output;
  const Work work = start(CallKind::all_gather, [&](CallBuilder& builder) {
    output = builder.new_output(input, whole);
    validate::all_gather(builder, split_into_shards(output, dim, group.size()), input, {});
  });
  return {work, output};
}

AsyncTensor DimGroup::all_gather_into(const AsyncTensor& output, const AsyncTensor& input, int dim) const {
  const Work work = start(CallKind::all_gather, [&](CallBuilder& builder) {
    validate::all_gather(builder, pending_shards(output, dim, group.size()), input, {});
  });
  return {work, Input(output).unfinished()};
}

AsyncTensor DimGroup::all_reduce(const AsyncTensor& input, ReduceOp op) const {
  Tensor output;
  const Work work = start(CallKind::all_reduce, [&](CallBuilder& builder) {
    output = builder.new_output(input, input.shape());
    builder.read(input);
    builder.write(output);
    validate::reduction(builder, op);
  });
  return {work, output};
}

AsyncTensor DimGroup::reduce_scatter(const AsyncTensor& input, ReduceOp op, int dim) const {
  Tensor output;
  const Work work = start(CallKind::reduce_scatter, [&](CallBuilder& builder) {
    output = allocate_shard(builder, input, input.shape(), dim);
    validate::reduce_scatter(builder, output, pending_shards(input, dim, group.size()), op, {});
  });
  return {work, output};
}

AsyncTensor DimGroup::all_to_all(const AsyncTensor& input, const Shape& whole, int from_dim, int to_dim) const {
  Tensor output;
  const Work work = start(CallKind::all_to_all, [&](CallBuilder& builder) {
    output = allocate_shard(builder, input, whole, to_dim);
    validate::all_to_all(builder, split_into_shards(output, from_dim, group.size()),
                         pending_shards(input, to_dim, group.size()), {}, {});
  });
  return {work, output};
}

AsyncTensor DimGroup::own_shard(const AsyncTensor& input, int dim) const {
  const Interval own = shard_interval(input.size(dim), group.size(), group.rank());
  return input.narrow(dim, own.start, own.length);
}

// Dividing a sum among the ranks would round. So one keeps the values, and the others have what changes nothing.
// For `avg` all keep them, and their sum may round or wrap.
AsyncTensor DimGroup::own_term(const AsyncTensor& input, ReduceOp op) const {
  if (group.rank() == 0) return input;
  if (op != ReduceOp::sum && op != ReduceOp::product && op != ReduceOp::bxor) return input;
  const Tensor identity = identity_of(op, input.dtype());
  const auto bytes = std::span(static_cast<const char*>(identity.data()), identity.nbytes());
  if (std::ranges::count(bytes, 0) == identity.nbytes()) {
    return {input.work(), Input(input).unfinished().new_zeros(input.shape())};
  }
  const Tensor repeated = identity.expand(input.shape());
  const AsyncTensor term = repeated.nbytes() <= most_filled_at_once_bytes ? AsyncTensor(input.work(), repeated.clone())
                                                                          : copy({input.work(), repeated});
  return input.device().type == DeviceType::cpu ? term : cuda::to_device(term, input.device(), input.stream());
}

AsyncTensor DimGroup::copy(const AsyncTensor& input) const {
  return tutti::broadcast(input, 0, lone_group_in(group), options);
}

Work DimGroup::copy_into(const AsyncTensor& output, const AsyncTensor& input) const {
  return lone_group_in(group).all_gather(output, input,
                                         {.timeout = options.timeout, .key = options.key, .site = options.site});
}

void refuse_in(std::span<const Group> groups, const char* name, const CallOptions& options) {
  try {
    throw;
  } catch (const Error& error) {
    for (const Group& group : groups) {
      if (!group) continue;
      try {
        DimGroup{.group = group, .name = name, .options = options}.start(CallKind::all_to_all,
                                                                         [&](CallBuilder&) { throw error; });
      } catch (const Error&) {  // It has taken its place.
      }
    }
    throw reporting_shortage([&] { return in_context(name, error); });
  }
}

void fail_groups(std::span<const Group> groups, const Error& error) {
  for (const Group& group : groups) {
    const detail::GroupCore& core = Access::core_of(group);
    const runtime::Scheduler::Lock lock(*core.scheduler);
    core.scheduler->contain([&] {
      core.communicator->abort(in_context(fmt::format("on rank {}", group.rank()), error, {group.rank()}),
                               /*is_reported=*/true);
    });
  }
}

}  // namespace tutti::mesh

namespace tutti {

Work mesh_scatter(const Output& output, const Inputs& input, const DeviceMesh& mesh, MeshDim dim, int root,
                  const CallOptions& options) {
  return mesh.group(dim).scatter(output, input, root, options);
}

Work mesh_broadcast(const Output& tensor, const DeviceMesh& mesh, MeshDim dim, int root, const CallOptions& options) {
  return mesh.group(dim).broadcast(tensor, root, options);
}

AsyncTensor shard_dim_all_to_all(const Input& input, std::int64_t gather_dim, std::int64_t shard_dim,
                                 const DeviceMesh& mesh, MeshDim dim, const CallOptions& options) {
  mesh::DimGroup dim_group{.group = mesh.group(dim), .name = "shard_dim_all_to_all", .options = options};
  Shape whole = input.unfinished().shape();
  int from = 0;
  int to = 0;
  try {
    from = wrap_dim(gather_dim, input.unfinished().ndim());
    to = wrap_dim(shard_dim, input.unfinished().ndim());
    if (from == to) reject("gather_dim={} and shard_dim={} must be different dimensions", gather_dim, shard_dim);
    if (__builtin_mul_overflow(whole[from], dim_group.group.size(), &whole[from]))
      reject("the result would be too large");
  } catch (...) {
    mesh::refuse_in({&dim_group.group, 1}, dim_group.name, options);
  }
  dim_group.digest = mix_all(mix(from, to), whole);
  return mesh::start_steps({&dim_group.group, 1}, dim_group.name, options, [&](std::vector<Work>& started) {
    dim_group.started = &started;
    return dim_group.all_to_all(mesh::as_async(input), whole, from, to);
  });
}

}  // namespace tutti
