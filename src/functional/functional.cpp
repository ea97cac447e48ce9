#include <tutti/functional.hpp>

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "base/text.hpp"
#include "group/describe.hpp"
#include "group/door.hpp"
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

/// A view in which the ranks' equal parts along `dim` follow one another.
std::vector<Tensor> parts_along(Draft& draft, const Tensor& whole, int dim) {
  if (dim == 0) return {whole};
  draft.agree_on(mix_all(dim, whole.shape()));
  const std::vector<std::int64_t> sizes(draft.size(), whole.shape()[dim] / draft.size());
  return whole.split(sizes, dim);
}

Tensor reduced(Draft& draft, const Input& input, const Reduction& op) {
  Tensor output = like(input);
  draft.read(input);
  draft.write(output);
  describe_call::reduction(draft, op);
  return output;
}

Tensor gathered(Draft& draft, const Input& input, std::int64_t along) {
  const Tensor part = input.unfinished().ndim() == 0 ? input.unfinished().unsqueeze(0) : input.unfinished();
  const int dim = wrap_dim(along, part.ndim());
  std::int64_t size = 0;
  if (__builtin_mul_overflow(part.shape()[dim], draft.size(), &size)) reject("the result would be too large");
  Tensor output = resized(part, dim, size);
  const std::vector<Tensor> parts = parts_along(draft, output, dim);
  describe_call::all_gather(draft, dim == 0 ? Outputs(output) : Outputs(parts), input, {});
  return output;
}

Tensor scattered(Draft& draft, const Input& input, std::int64_t along, const Reduction& op) {
  const Tensor& whole = input.unfinished();
  const int dim = wrap_dim(along, whole.ndim());
  if (whole.shape()[dim] % draft.size() != 0) {
    reject("dimension {} of the input is {}, which {} ranks cannot share equally", dim, whole.shape()[dim],
           draft.size());
  }
  Tensor output = resized(whole, dim, whole.shape()[dim] / draft.size());
  std::vector<AsyncTensor> parts;
  for (const Tensor& part : parts_along(draft, whole, dim)) parts.emplace_back(Work({input.producer()}), part);
  describe_call::reduce_scatter(draft, output, dim == 0 ? Inputs(input) : Inputs(parts), op, {});
  return output;
}

Tensor exchanged(Draft& draft, const Input& input, Splits output_splits, Splits input_splits) {
  const Tensor& tensor = input.unfinished();
  const std::vector<std::int64_t> sent = describe_call::rows_by_rank(tensor, input_splits, draft.size(), "input");
  std::int64_t rows = output_splits.empty() ? sent[draft.rank()] * draft.size() : 0;
  for (const std::int64_t split : output_splits) {
    if (split < 0 || __builtin_add_overflow(rows, split, &rows)) {
      reject("output_splits ({}) are not sizes", joined(output_splits));
    }
  }
  Shape shape = tensor.shape();
  shape[0] = rows;
  Tensor output = draft.room_for(input, shape);
  describe_call::all_to_all(draft, output, input, output_splits, input_splits);
  return output;
}

Tensor permuted(Draft& draft, const Input& input, const Ranks& destinations, bool is_inverse) {
  std::vector<int> sorted = destinations;
  std::ranges::sort(sorted);
  if (!std::ranges::equal(sorted, std::views::iota(0, draft.size()))) {
    reject("destinations ({}) must be a permutation of the {} ranks", joined(destinations), draft.size());
  }
  int to = destinations[draft.rank()];
  int from = static_cast<int>(std::ranges::find(destinations, draft.rank()) - destinations.begin());
  if (is_inverse) std::swap(to, from);
  Tensor output = draft.room_for(input, input.unfinished().shape());
  draft.read(input);
  draft.write(output);
  Collective& collective = draft.collective();
  collective.input_counts.resize(draft.size());
  collective.output_counts.resize(draft.size());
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

/// Makes `tensor` wait for `work`, without allocating.
void await_work(AsyncTensor& tensor, const Work& work) noexcept {
  static_cast<Async<Tensor>&>(tensor) = Async<Tensor>({work.future().handle, tensor.future().source});
}

/// `describe(Draft&)` returns the tensor that the call will fill.
template <class Options, class Describe>
AsyncTensor start(GroupRef group, const char* name, CallKind kind, const Options& options, const Describe& describe) {
  std::optional<AsyncTensor> result;
  const Work work =
      Door(group.get(), name, kind, options).start([&](Draft& draft) { result.emplace(describe(draft)); });
  await_work(*result, work);
  return std::move(*result);
}

void check_nothing() noexcept {}

/// The same for each input, with `describe(Draft&, const Input&, index)`. `check` runs first.
template <class Options, class Describe, class Check = void (*)()>
std::vector<AsyncTensor> start_each(GroupRef group, const char* name, CallKind kind, const Options& options,
                                    const Inputs& inputs, const Describe& describe, Check check = &check_nothing) {
  std::vector<AsyncTensor> results;
  const auto describe_one = [&](Draft& draft, std::size_t index) {
    results.emplace_back(describe(draft, inputs.items()[index], index));
  };
  const std::vector<Work> works = Door(group.get(), name, kind, options)
                                      .start_each(inputs.items().size(), std::cref(describe_one), std::cref(check));
  for (std::size_t index = 0; index < results.size(); ++index) await_work(results[index], works[index]);
  return results;
}

}  // namespace

AsyncTensor broadcast(const Input& input, int root, GroupRef group, const CallOptions& options) {
  return start(group, "broadcast", CallKind::broadcast, options, [&](Draft& draft) {
    Tensor output = draft.room_for(input, input.unfinished().shape());
    describe_call::broadcast(draft, output, input, root);
    return output;
  });
}

AsyncTensor all_reduce(const Input& input, GroupRef group, const ReduceOptions& options) {
  return start(group, "all_reduce", CallKind::all_reduce, options,
               [&](Draft& draft) { return reduced(draft, input, options.op); });
}

AsyncTensor all_gather(const Input& input, GroupRef group, const AllGatherDimOptions& options) {
  return start(group, "all_gather", CallKind::all_gather, options,
               [&](Draft& draft) { return gathered(draft, input, options.dim); });
}

AsyncTensor reduce_scatter(const Input& input, GroupRef group, const ReduceScatterDimOptions& options) {
  return start(group, "reduce_scatter", CallKind::reduce_scatter, options,
               [&](Draft& draft) { return scattered(draft, input, options.dim, options.op); });
}

AsyncTensor all_to_all(const Input& input, GroupRef group, const AllToAllOptions& options) {
  return start(group, "all_to_all", CallKind::all_to_all, options,
               [&](Draft& draft) { return exchanged(draft, input, options.output_splits, options.input_splits); });
}

AsyncTensor permute(const Input& input, const Ranks& destinations, GroupRef group, const CallOptions& options) {
  return start(group, "permute", CallKind::all_to_all, options,
               [&](Draft& draft) { return permuted(draft, input, destinations, /*is_inverse=*/false); });
}

std::vector<AsyncTensor> all_reduce_coalesced(const Inputs& inputs, GroupRef group, const ReduceOptions& options) {
  return start_each(group, "all_reduce_coalesced", CallKind::all_reduce, options, inputs,
                    [&](Draft& draft, const Input& input, std::size_t) { return reduced(draft, input, options.op); });
}

std::vector<AsyncTensor> all_gather_coalesced(const Inputs& inputs, GroupRef group,
                                              const AllGatherDimOptions& options) {
  return start_each(group, "all_gather_coalesced", CallKind::all_gather, options, inputs,
                    [&](Draft& draft, const Input& input, std::size_t) { return gathered(draft, input, options.dim); });
}

std::vector<AsyncTensor> reduce_scatter_coalesced(const Inputs& inputs, std::span<const std::int64_t> dims,
                                                  GroupRef group, const ReduceOptions& options) {
  return start_each(
      group, "reduce_scatter_coalesced", CallKind::reduce_scatter, options, inputs,
      [&](Draft& draft, const Input& input, std::size_t index) {
        return scattered(draft, input, dims[index], options.op);
      },
      [&] { check_dims(inputs, dims); });
}

AsyncTensor broadcast_backward(const Input& gradient, int root, GroupRef group, const CallOptions& options) {
  return start(group, "broadcast_backward", CallKind::reduce, options, [&](Draft& draft) {
    draft.set_root(root);
    Tensor output = gradient.unfinished().new_zeros(gradient.unfinished().shape());
    draft.read(gradient);
    if (root == draft.rank()) draft.write(output);
    describe_call::reduction(draft, ReduceOp::sum);
    return output;
  });
}

AsyncTensor all_reduce_backward(const Input& gradient, GroupRef group, const ReduceOptions& options) {
  return start(group, "all_reduce_backward", CallKind::all_reduce, options, [&](Draft& draft) {
    require_sum(options.op);
    return reduced(draft, gradient, ReduceOp::sum);
  });
}

AsyncTensor all_gather_backward(const Input& gradient, GroupRef group, const AllGatherDimOptions& options) {
  return start(group, "all_gather_backward", CallKind::reduce_scatter, options,
               [&](Draft& draft) { return scattered(draft, gradient, options.dim, ReduceOp::sum); });
}

AsyncTensor reduce_scatter_backward(const Input& gradient, GroupRef group, const ReduceScatterDimOptions& options) {
  return start(group, "reduce_scatter_backward", CallKind::all_gather, options, [&](Draft& draft) {
    require_sum(options.op);
    return gathered(draft, gradient, options.dim);
  });
}

AsyncTensor all_to_all_backward(const Input& gradient, GroupRef group, const AllToAllOptions& options) {
  return start(group, "all_to_all_backward", CallKind::all_to_all, options, [&](Draft& draft) {
    return exchanged(draft, gradient, /*output_splits=*/options.input_splits, /*input_splits=*/options.output_splits);
  });
}

AsyncTensor permute_backward(const Input& gradient, const Ranks& destinations, GroupRef group,
                             const CallOptions& options) {
  return start(group, "permute_backward", CallKind::all_to_all, options,
               [&](Draft& draft) { return permuted(draft, gradient, destinations, /*is_inverse=*/true); });
}

std::vector<AsyncTensor> all_reduce_coalesced_backward(const Inputs& gradients, GroupRef group,
                                                       const ReduceOptions& options) {
  return start_each(
      group, "all_reduce_coalesced_backward", CallKind::all_reduce, options, gradients,
      [](Draft& draft, const Input& gradient, std::size_t) { return reduced(draft, gradient, ReduceOp::sum); },
      [&] { require_sum(options.op); });
}

std::vector<AsyncTensor> all_gather_coalesced_backward(const Inputs& gradients, GroupRef group,
                                                       const AllGatherDimOptions& options) {
  return start_each(group, "all_gather_coalesced_backward", CallKind::reduce_scatter, options, gradients,
                    [&](Draft& draft, const Input& gradient, std::size_t) {
                      return scattered(draft, gradient, options.dim, ReduceOp::sum);
                    });
}

std::vector<AsyncTensor> reduce_scatter_coalesced_backward(const Inputs& gradients, std::span<const std::int64_t> dims,
                                                           GroupRef group, const ReduceOptions& options) {
  return start_each(
      group, "reduce_scatter_coalesced_backward", CallKind::all_gather, options, gradients,
      [&](Draft& draft, const Input& gradient, std::size_t index) { return gathered(draft, gradient, dims[index]); },
      [&] {
        require_sum(options.op);
        check_dims(gradients, dims);
      });
}

}  // namespace tutti
