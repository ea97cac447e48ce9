#include <tutti/dist_tensor.hpp>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "group/call_builder.hpp"
#include "kernels/reduce.hpp"
#include "mesh/collectives.hpp"
#include "mesh/resharding.hpp"
#include "mesh/shards.hpp"
#include "mesh/state.hpp"
#include "mesh/steps.hpp"
#include "mesh/tensor_meta.hpp"

namespace tutti {
namespace {

/// Returns `check()`. If that throws, the call is refused on every dimension.
template <class Check>
auto checked_on(const DeviceMesh& mesh, const char* name, const CallOptions& options, const Check& check) {
  const std::vector<Group>& groups = mesh.groups();
  try {
    return reporting_shortage(check);
  } catch (...) {
    mesh::refuse_in(groups, name, options);
  }
}

/// Throws unless a tensor can lie on `mesh` as `spec` says.
DistSpec fitting(DistSpec spec, const DeviceMesh& mesh) {
  mesh::check_placement_count(spec.placements(), mesh.shape());
  for (const Placement placement : spec.placements()) {
    if (!placement.is_partial() || kernels::is_defined(placement.op(), spec.dtype())) continue;
    std::vector<ReduceOp> defined;
    for (int op = 0; op <= static_cast<int>(ReduceOp::bxor); ++op) {
      if (kernels::is_defined(static_cast<ReduceOp>(op), spec.dtype())) defined.push_back(static_cast<ReduceOp>(op));
    }
    raise(errc::unsupported, "{} is not defined for {}, which has {}", placement, spec.dtype(), joined(defined));
  }
  return spec;
}

std::uint64_t mix_spec(std::uint64_t seed, const DistSpec& spec) {
  for (const Placement placement : spec.placements()) {
    seed = mix(mix(seed, placement.is_shard() ? placement.dim() : -1),
               placement.is_partial() ? static_cast<int>(placement.op()) : -1);
  }
  return mix_all(seed, spec.shape());
}

/// Takes this rank's part through the steps of one public call, and starts each without waiting for the last.
class StepPipeline {
 public:
  StepPipeline(const DeviceMesh& mesh, AsyncTensor local, const char* name, const CallOptions& options,
               std::uint64_t digest, std::vector<Work>& started)
      : mesh_(mesh), local_(std::move(local)), name_(name), options_(options), digest_(digest), started_(started) {}

  [[nodiscard]] mesh::DimGroup dim_group(int dim) const {
    return {.group = mesh_.group(dim), .name = name_, .options = options_, .digest = digest_, .started = &started_};
  }

  /// Places along `dim` values that only `root` has.
  void spread(int dim, Placement to, int root) {
    replace(to.is_shard() ? dim_group(dim).scatter(local_, to.dim(), root) : dim_group(dim).broadcast(local_, root));
  }

  /// Places along `dim` values that every rank has. Becoming partial is left to `finish`.
  void narrow(int dim, Placement to) {
    if (!to.is_shard()) return;
    local_ = dim_group(dim).own_shard(local_, to.dim());
    needs_copy_ = true;
  }

  /// Starts `step`. `whole` is the shape that the part would have if the step's dimension were replicated.
  void take(const RedistributeStep& step, const Shape& whole) {
    const auto [dim, from, to, cost] = step;
    if (from.is_replicate()) return narrow(dim, to);
    if (from.is_shard()) {
      replace(to.is_shard() ? dim_group(dim).all_to_all(local_, whole, from.dim(), to.dim())
                            : dim_group(dim).all_gather(local_, whole, from.dim()));
    } else {
      replace(to.is_shard() ? dim_group(dim).reduce_scatter(local_, from.op(), to.dim())
                            : dim_group(dim).all_reduce(local_, from.op()));
    }
  }

  /// Makes `finish` give a tensor that is not the input.
  void require_copy() noexcept { needs_copy_ = true; }

  /// Returns the result. Values become partial here, last, since a reduction of another kind would change what the
  /// ranks fill in.
  AsyncTensor finish(const Placements& from, const Placements& to) {
    if (needs_copy_) local_ = dim_group(0).copy(local_);
    for (int dim = 0; dim < mesh_.ndim(); ++dim) {
      if (to[dim].is_partial() && !from[dim].is_partial()) local_ = dim_group(dim).own_term(local_, to[dim].op());
    }
    return local_;
  }

 private:
  void replace(AsyncTensor fresh) {
    local_ = std::move(fresh);
    needs_copy_ = false;
  }

  const DeviceMesh& mesh_;
  AsyncTensor local_;
  const char* name_;
  const CallOptions& options_;
  std::uint64_t digest_;
  std::vector<Work>& started_;
  bool needs_copy_ = false;  // A view would be strided, and would keep the whole alive.
};

Placements replicas(const DeviceMesh& mesh) { return std::vector<Placement>(mesh.ndim()); }

}  // namespace

DistTensor::DistTensor(DeviceMesh mesh, DistSpec spec, AsyncTensor local)
    : mesh_(std::move(mesh)),
      spec_(std::move(spec)),
      local_(mesh_.coordinate() ? std::move(local) : AsyncTensor(local.work(), Tensor::empty({0}, spec_.dtype()))) {}

AsyncDistTensor DistTensor::distribute(const Input& tensor, const DeviceMesh& mesh, const Placements& placements,
                                       std::optional<int> source, const CallOptions& options) {
  constexpr const char* name = "distribute";
  return mesh::start_steps(mesh.groups(), name, options, [&](std::vector<Work>& started) -> AsyncDistTensor {
    const DistSpec spec = checked_on(mesh, name, options, [&] {
      if (source && (*source < 0 || *source >= mesh.size())) {
        reject("source={} must be from 0 to {}, or std::nullopt", *source, mesh.size() - 1);
      }
      return fitting({tensor.unfinished().shape(), tensor.unfinished().dtype(), placements}, mesh);
    });
    if (!mesh.coordinate()) return DistTensor(mesh, spec, mesh::as_async(tensor));

    const std::vector<int>& own = *mesh.coordinate();
    const std::vector<int> root = mesh::coordinate_at(source.value_or(0), mesh.shape());
    StepPipeline pipeline(mesh, mesh::as_async(tensor), name, options, mix_spec(source.value_or(0), spec), started);
    pipeline.require_copy();
    for (int dim = 0; dim < mesh.ndim(); ++dim) {
      if (mesh.size(dim) == 1) continue;
      // The values have not yet spread along the later dimensions. A group that they have not reached only keeps count.
      if (source && std::equal(own.begin() + dim + 1, own.end(), root.begin() + dim + 1)) {
        pipeline.spread(dim, spec.placements()[dim], root[dim]);
      } else {
        pipeline.narrow(dim, spec.placements()[dim]);
      }
    }
    return DistTensor(mesh, spec, pipeline.finish(replicas(mesh), spec.placements()));
  });
}

DistTensor DistTensor::zeros(const Shape& shape, DType dtype, const DeviceMesh& mesh, const Placements& placements) {
  const DistSpec spec = fitting({shape, dtype, placements}, mesh);
  const Shape part = mesh.coordinate() ? spec.region_at(mesh.shape(), *mesh.coordinate()).shape : Shape(0);
  return {mesh, spec, Tensor::zeros(part, dtype)};
}

DistTensor DistTensor::from_local(const Input& local, const DeviceMesh& mesh, const Placements& placements,
                                  const Shape& shape) {
  const DistSpec spec = fitting({shape, local.unfinished().dtype(), placements}, mesh);
  if (mesh.coordinate()) {
    const Shape wanted = spec.region_at(mesh.shape(), *mesh.coordinate()).shape;
    if (local.unfinished().shape() != wanted) {
      reject("from_local: the part at [{}] of {} has the shape {}, not {}", joined(*mesh.coordinate()), spec, wanted,
             local.unfinished().shape());
    }
  }
  return {mesh, spec, mesh::as_async(local)};
}

AsyncDistTensor DistTensor::from_local(const Input& local, const DeviceMesh& mesh, const Placements& placements,
                                       const CallOptions& options) {
  constexpr const char* name = "from_local";
  return mesh::start_steps(mesh.groups(), name, options, [&](std::vector<Work>& started) -> AsyncDistTensor {
    const Tensor& part = local.unfinished();
    const DistSpec spec = checked_on(mesh, name, options, [&] {
      const DistSpec of_part = fitting({part.shape(), part.dtype(), placements}, mesh);
      Shape shape = part.shape();
      for (int dim = 0; dim < mesh.ndim(); ++dim) {
        const Placement placement = of_part.placements()[dim];
        if (!placement.is_shard()) continue;
        std::int64_t& size = shape[placement.dim()];
        if (__builtin_mul_overflow(size, mesh.size(dim), &size)) reject("the whole tensor would be too large");
      }
      return DistSpec(shape, part.dtype(), placements);
    });
    const Work alike = mesh::compare_meta(part, mesh, TensorMeta::dtype_and_shape, name,
                                          "; for uneven shards, give the whole shape", options, started);
    return DistTensor(mesh, spec, {when_all(alike, mesh::as_async(local)), part});
  });
}

AsyncTensor DistTensor::full_tensor(const CallOptions& options) const {
  const Placements whole = checked_on(mesh_, "full_tensor", options, [&] { return replicas(mesh_); });
  return redistribute(whole, options).to_local();
}

/// Gathers along the last dimension of the mesh first, each time into the place in `output` where the result belongs.
Work DistTensor::gather_into(const Output& output, const CallOptions& options) const {
  constexpr const char* name = "full_tensor";
  return mesh::start_steps(mesh_.groups(), name, options, [&](std::vector<Work>& started) -> Work {
    if (!mesh_.coordinate()) return local_.work();
    Placements now;
    const Tensor whole = checked_on(mesh_, name, options, [&] {
      const Tensor& given = output.unfinished();
      if (given.dtype() != dtype() || given.nbytes() != spec_.nbytes()) {
        reject("the output is {} {}, but the tensor is {} {}", given.dtype(), given.shape(), dtype(), shape());
      }
      now = placements();
      std::ranges::replace_if(now, &Placement::is_partial, Placement());
      return given.reshape(shape());
    });
    const AsyncTensor reduced = now == placements() ? local_ : redistribute(now, options).to_local();
    started.push_back(reduced.work());
    const ShardRegion all = mesh::region_of(shape(), {}, {});
    const auto own_place = [&] {
      const ShardRegion region = mesh::region_of(shape(), now, mesh_.shape(), *mesh_.coordinate());
      return AsyncTensor(mesh::as_async(output).work(), mesh::view_of(whole, all, region));
    };
    AsyncTensor part = reduced;
    const StepPipeline pipeline(mesh_, part, name, options, mix_spec(0, spec_), started);
    bool has_gathered = false;
    for (int dim = mesh_.ndim(); dim-- > 0;) {
      const Placement placement = std::exchange(now[dim], Replicate{});
      if (!placement.is_shard()) continue;
      part = pipeline.dim_group(dim).all_gather_into(own_place(), part, placement.dim());
      has_gathered = true;
    }
    return has_gathered ? part.work() : pipeline.dim_group(0).copy_into(own_place(), part);
  });
}

AsyncDistTensor DistTensor::reshard(const DeviceMesh& mesh, const Placements& placements,
                                    const CallOptions& options) const {
  const Group& world = mesh_.state().root_state->world();
  DistSpec target;
  Tensor part;
  const mesh::DimGroup all{.group = world, .name = "reshard", .options = options};
  const Work work = all.start(CallKind::all_to_all, [&](CallBuilder& builder) {
    if (mesh.state().root_state->world() != world) reject("{} and {} are not made from the same group", mesh_, mesh);
    target = fitting({shape(), dtype(), placements}, mesh);
    builder.hash_into_signature(mix_all(mix_all(mix_spec(mix_spec(0, spec_), target), mesh_.ranks()), mesh.ranks()));
    builder.hash_into_signature(mix_all(mix_all(0, mesh_.shape()), mesh.shape()));
    part = mesh::describe_resharding(builder, {.mesh = mesh_, .spec = spec_}, {.mesh = mesh, .spec = target}, local_);
  });
  return DistTensor(mesh, target, {work, part});
}

AsyncDistTensor DistTensor::redistribute(const Placements& placements, const CallOptions& options) const {
  const auto find_plan = [&] { return mesh_.state().plans.find(spec_, placements, mesh_.shape()); };
  return redistribute(*checked_on(mesh_, "redistribute", options, find_plan), options);
}

AsyncDistTensor DistTensor::redistribute(const RedistributePlan& plan, const CallOptions& options) const {
  constexpr const char* name = "redistribute";
  return mesh::start_steps(mesh_.groups(), name, options, [&](std::vector<Work>& started) -> AsyncDistTensor {
    const DistSpec target = checked_on(mesh_, name, options, [&] {
      if (plan.from() != spec_ || plan.mesh_shape() != mesh_.shape()) {
        reject("the plan is for {} on a mesh of shape [{}], but this is {}", plan.from(), joined(plan.mesh_shape()),
               *this);
      }
      mesh::check_possible(placements(), plan.to().placements());
      return fitting(plan.to(), mesh_);
    });
    if (!mesh_.coordinate()) return DistTensor(mesh_, target, local_);

    std::uint64_t digest = mix_spec(mix_spec(0, spec_), target);
    for (const RedistributeStep& step : plan.steps()) digest = mix(mix(digest, step.mesh_dim), step.to.dim());
    StepPipeline pipeline(mesh_, local_, name, options, digest, started);
    Placements now = placements();
    for (const RedistributeStep& step : plan.steps()) {
      now[step.mesh_dim] = Replicate{};
      if (mesh_.size(step.mesh_dim) > 1) {
        pipeline.take(step, mesh::region_of(shape(), now, mesh_.shape(), *mesh_.coordinate()).shape);
      }
      now[step.mesh_dim] = step.to;
    }
    return DistTensor(mesh_, target, pipeline.finish(placements(), target.placements()));
  });
}

std::string to_string(const DistTensor& tensor) {
  return fmt::format("DistTensor({} on {})", tensor.spec(), tensor.mesh());
}

}  // namespace tutti
