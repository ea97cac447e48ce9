#include <tutti/functional.hpp>

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "group/call_launcher.hpp"
#include "group/validate.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

// Each of these describes a call, and returns the tensor that it will fill.

Tensor like(const Input& input) { return input.unfinished().new_empty(input.unfinished().shape()); }

Tensor resized(const Tensor& tensor, int dim, std::int64_t size) {
  Shape shape = tensor.shape();
  shape[dim] = size;
  return tensor.new_empty(shape);
}

/// The ranks' equal parts along `dim`. Along dimension 0 they follow one another anyway, and need no views.
std::vector<Tensor> parts_along(CallBuilder& builder, const Tensor& whole, int dim) {
  builder.hash_into_signature(mix_all(dim, whole.shape()));
  const std::vector<std::int64_t> sizes(builder.size(), whole.shape()[dim] / builder.size());
  return whole.split(sizes, dim);
}

Tensor reduced(CallBuilder& builder, const Input& input, const Reduction& op) {
  Tensor output = like(input);
  builder.read(input);
  builder.write_new(output);
  validate::reduction(builder, op);
  return output;
}

Tensor gathered(CallBuilder& builder, const Input& input, std::int64_t along) {
  const Tensor part = input.unfinished().ndim() == 0 ? input.unfinished().unsqueeze(0) : input.unfinished();
  const int dim = wrap_dim(along, part.ndim());
  std::int64_t size = 0;
  if (__builtin_mul_overflow(part.shape()[dim], builder.size(), &size)) reject("the result would be too large");
  Tensor output = resized(part, dim, size);
  validate::all_gather(builder, dim == 0 ? Outputs(output) : Outputs(parts_along(builder, output, dim)), input, {});
  return output;
}

Tensor scattered(CallBuilder& builder, const Input& input, std::int64_t along, const Reduction& op) {
  const Tensor& whole = input.unfinished();
  const int dim = wrap_dim(along, whole.ndim());
  if (whole.shape()[dim] % builder.size() != 0) {
    reject("dimension {} of the input is {}, which {} ranks cannot share equally", dim, whole.shape()[dim],
           builder.size());
  }
  Tensor output = resized(whole, dim, whole.shape()[dim] / builder.size());
  std::vector<AsyncTensor> parts;
  if (dim != 0) {
    for (const Tensor& part : parts_along(builder, whole, dim)) parts.emplace_back(Work({input.producer()}), part);
  }
  validate::reduce_scatter(builder, output, dim == 0 ? Inputs(input) : Inputs(parts), op, {});
  return output;
}

Tensor exchanged(CallBuilder& builder, const Input& input, Splits output_splits, Splits input_splits) {
  const Tensor& tensor = input.unfinished();
  validate::rows(tensor, input_splits, builder.size(), "input");
  std::int64_t rows = 0;
  if (output_splits.empty())
    rows = input_splits.empty() ? tensor.shape()[0] : input_splits[builder.rank()] * builder.size();
  for (const std::int64_t split : output_splits) {
    if (split < 0 || __builtin_add_overflow(rows, split, &rows)) {
      reject("output_splits ({}) are not sizes", joined(output_splits));
    }
  }
  Shape shape = tensor.shape();
  shape[0] = rows;
  Tensor output = builder.new_output(input, shape);
  validate::all_to_all(builder, output, input, output_splits, input_splits);
  return output;
}

Tensor permuted(CallBuilder& builder, const Input& input, const Ranks& destinations, bool is_inverse) {
  std::vector<int> sorted = destinations;
  std::ranges::sort(sorted);
  if (!std::ranges::equal(sorted, std::views::iota(0, builder.size()))) {
    reject("destinations ({}) must be a permutation of the {} ranks", joined(destinations), builder.size());
  }
  int to = destinations[builder.rank()];
  int from = static_cast<int>(std::ranges::find(destinations, builder.rank()) - destinations.begin());
  if (is_inverse) std::swap(to, from);
  Tensor output = builder.new_output(input, input.unfinished().shape());
  builder.read(input);
  builder.write_new(output);
  Collective& collective = builder.collective();
  collective.input_counts.resize(builder.size());
  collective.output_counts.resize(builder.size());
  collective.input_counts[to] = collective.output_counts[from] = output.numel();
  return output;
}

void require_sum(const Reduction& op) {
  if (op.op() != ReduceOp::sum) raise(errc::unsupported, "op={} has no backward form; only sum has", op.op());
}

void check_dims(const Inputs& inputs, std::span<const std::int64_t> dims) {
  if (dims.size() != inputs.items().size()) {
    reject("there are {} dims for {} inputs", dims.size(), inputs.items().size());
  }
}

// A call allocates only while it is being described, so that it takes its place whether or not memory runs out.

using Result = std::shared_ptr<const detail::Slot<Tensor>>;

/// The tensor that `make` returns, made where it is to stay.
Result hold(const auto& make) { return make_recycled<detail::Slot<Tensor>>(std::in_place, make); }

/// Starts one call. `describe(CallBuilder&)` returns the tensor that the call will fill.
template <class Options, class Describe>
AsyncTensor start(GroupRef group, const char* name, CallKind kind, const Options& options, const Describe& describe) {
  Result result;
  Work work = CallLauncher(group.get(), name, kind, options).start([&](CallBuilder& builder) {
    result = hold([&] { return describe(builder); });
  });
  return {std::move(work).take_handle(), std::move(result)};
}

/// Starts a call for each input, with `describe(CallBuilder&, const Input&, index)`, which returns the tensor that it
/// will fill. A `check`, if there is one, runs first.
template <class Options, class Describe, class... Check>
std::vector<AsyncTensor> start_each(GroupRef group, const char* name, CallKind kind, const Options& options,
                                    const Inputs& inputs, const Describe& describe, const Check&... check) {
  RecycledVector<Result> results;
  std::vector<AsyncTensor> tensors;
  const auto describe_one = [&](CallBuilder& builder, std::size_t index) {
    tensors.reserve(inputs.items().size());
    results.push_back(hold([&] { return describe(builder, inputs.items()[index], index); }));
  };
  RecycledVector<Work> works =
      CallLauncher(group.get(), name, kind, options).start_each(inputs.items().size(), describe_one, check...);
  for (std::size_t index = 0; index < results.size(); ++index) {
    tensors.emplace_back(std::move(works[index]).take_handle(), std::move(results[index]));
  }
  return tensors;
}

}  // namespace

AsyncTensor broadcast(const Input& input, int root, GroupRef group, const CallOptions& options) {
  return start(group, "broadcast", CallKind::broadcast, options, [&](CallBuilder& builder) {
    Tensor output = builder.new_output(input, input.unfinished().shape());
    validate::broadcast(builder, output, input, root);
    return output;
  });
}

AsyncTensor all_reduce(const Input& input, GroupRef group, const ReduceOptions& options) {
  return start(group, "all_reduce", CallKind::all_reduce, options,
               [&](CallBuilder& builder) { return reduced(builder, input, options.op); });
}

AsyncTensor all_gather(const Input& input, GroupRef group, const AllGatherDimOptions& options) {
  return start(group, "all_gather", CallKind::all_gather, options,
               [&](CallBuilder& builder) { return gathered(builder, input, options.dim); });
}

AsyncTensor reduce_scatter(const Input& input, GroupRef group, const ReduceScatterDimOptions& options) {
  return start(group, "reduce_scatter", CallKind::reduce_scatter, options,
               [&](CallBuilder& builder) { return scattered(builder, input, options.dim, options.op); });
}

AsyncTensor all_to_all(const Input& input, GroupRef group, const AllToAllOptions& options) {
  return start(group, "all_to_all", CallKind::all_to_all, options, [&](CallBuilder& builder) {
    return exchanged(builder, input, options.output_splits, options.input_splits);
  });
}

AsyncTensor permute(const Input& input, const Ranks& destinations, GroupRef group, const CallOptions& options) {
  return start(group, "permute", CallKind::all_to_all, options,
               [&](CallBuilder& builder) { return permuted(builder, input, destinations, /*is_inverse=*/false); });
}

std::vector<AsyncTensor> all_reduce_coalesced(const Inputs& inputs, GroupRef group, const ReduceOptions& options) {
  return start_each(
      group, "all_reduce_coalesced", CallKind::all_reduce, options, inputs,
      [&](CallBuilder& builder, const Input& input, std::size_t) { return reduced(builder, input, options.op); });
}

std::vector<AsyncTensor> all_gather_coalesced(const Inputs& inputs, GroupRef group,
                                              const AllGatherDimOptions& options) {
  return start_each(
      group, "all_gather_coalesced", CallKind::all_gather, options, inputs,
      [&](CallBuilder& builder, const Input& input, std::size_t) { return gathered(builder, input, options.dim); });
}

std::vector<AsyncTensor> reduce_scatter_coalesced(const Inputs& inputs, std::span<const std::int64_t> dims,
                                                  GroupRef group, const ReduceOptions& options) {
  return start_each(
      group, "reduce_scatter_coalesced", CallKind::reduce_scatter, options, inputs,
      [&](CallBuilder& builder, const Input& input, std::size_t index) {
        return scattered(builder, input, dims[index], options.op);
      },
      [&] { check_dims(inputs, dims); });
}

AsyncTensor broadcast_backward(const Input& gradient, int root, GroupRef group, const CallOptions& options) {
  return start(group, "broadcast_backward", CallKind::reduce, options, [&](CallBuilder& builder) {
    builder.set_root(root);
    Tensor output = gradient.unfinished().new_zeros(gradient.unfinished().shape());
    builder.read(gradient);
    if (root == builder.rank()) builder.write(output);
    validate::reduction(builder, ReduceOp::sum);
    return output;
  });
}

AsyncTensor all_reduce_backward(const Input& gradient, GroupRef group, const ReduceOptions& options) {
  return start(group, "all_reduce_backward", CallKind::all_reduce, options, [&](CallBuilder& builder) {
    require_sum(options.op);
    return reduced(builder, gradient, ReduceOp::sum);
  });
}

AsyncTensor all_gather_backward(const Input& gradient, GroupRef group, const AllGatherDimOptions& options) {
  return start(group, "all_gather_backward", CallKind::reduce_scatter, options,
               [&](CallBuilder& builder) { return scattered(builder, gradient, options.dim, ReduceOp::sum); });
}

AsyncTensor reduce_scatter_backward(const Input& gradient, GroupRef group, const ReduceScatterDimOptions& options) {
  return start(group, "reduce_scatter_backward", CallKind::all_gather, options, [&](CallBuilder& builder) {
    require_sum(options.op);
    return gathered(builder, gradient, options.dim);
  });
}

AsyncTensor all_to_all_backward(const Input& gradient, GroupRef group, const AllToAllOptions& options) {
  return start(group, "all_to_all_backward", CallKind::all_to_all, options, [&](CallBuilder& builder) {
    return exchanged(builder, gradient, /*output_splits=*/options.input_splits, /*input_splits=*/options.output_splits);
  });
}

AsyncTensor permute_backward(const Input& gradient, const Ranks& destinations, GroupRef group,
                             const CallOptions& options) {
  return start(group, "permute_backward", CallKind::all_to_all, options,
               [&](CallBuilder& builder) { return permuted(builder, gradient, destinations, /*is_inverse=*/true); });
}

std::vector<AsyncTensor> all_reduce_coalesced_backward(const Inputs& gradients, GroupRef group,
                                                       const ReduceOptions& options) {
  return start_each(
      group, "all_reduce_coalesced_backward", CallKind::all_reduce, options, gradients,
      [](CallBuilder& builder, const Input& gradient, std::size_t) {
        return reduced(builder, gradient, ReduceOp::sum);
      },
      [&] { require_sum(options.op); });
}

std::vector<AsyncTensor> all_gather_coalesced_backward(const Inputs& gradients, GroupRef group,
                                                       const AllGatherDimOptions& options) {
  return start_each(group, "all_gather_coalesced_backward", CallKind::reduce_scatter, options, gradients,
                    [&](CallBuilder& builder, const Input& gradient, std::size_t) {
                      return scattered(builder, gradient, options.dim, ReduceOp::sum);
                    });
}

std::vector<AsyncTensor> reduce_scatter_coalesced_backward(const Inputs& gradients, std::span<const std::int64_t> dims,
                                                           GroupRef group, const ReduceOptions& options) {
  return start_each(
      group, "reduce_scatter_coalesced_backward", CallKind::all_gather, options, gradients,
      [&](CallBuilder& builder, const Input& gradient, std::size_t index) {
        return gathered(builder, gradient, dims[index]);
      },
      [&] {
        require_sum(options.op);
        check_dims(gradients, dims);
      });
}

}  // namespace tutti
