#include "sparse.hpp"

#include <ATen/ATen.h>

#include "tensors.hpp"

namespace tutti::pytorch {
namespace {

/// All that the ranks' tensors must agree on, but for their dtype.
std::vector<std::int64_t> geometry_of(const at::Tensor& tensor) {
  std::vector<std::int64_t> geometry = tensor.sizes().vec();
  geometry.push_back(tensor.sparse_dim());
  return geometry;
}

}  // namespace

Started sparse_all_reduce(const Group& group, const at::Tensor& tensor, const ReduceOptions& options) {
  TORCH_CHECK(options.op.op() == ReduceOp::sum, "a sparse all_reduce works only with ReduceOp.SUM");
  const at::Tensor own = tensor.detach().coalesce();
  Operands operands;
  const Tensor own_indices = operands.input(own._indices().t().reshape(-1));
  const Tensor own_values = operands.input(own._values().reshape(-1));
  const CallOptions call{.timeout = options.timeout, .site = options.site};
  const auto geometries = group.all_gather_object(geometry_of(tensor), call);
  const Async<Concatenation> indices = group.all_gather_uneven(own_indices.reshape({own_indices.numel()}), call);
  const Async<Concatenation> values = group.all_gather_uneven(own_values.reshape({own_values.numel()}), call);
  const auto counts = group.all_gather_object(own._nnz(), call);

  Started started(when_all(geometries, indices, values, counts));
  started.epilogue = [=] {
    const std::vector<std::vector<std::int64_t>> all = geometries.wait();
    for (std::size_t rank = 0; rank < all.size(); ++rank) {
      if (all[rank] == all.front()) continue;
      throw Error(errc::mismatch,
                  c10::str("ranks 0 and ", rank, " disagree on the shape in a sparse all_reduce, here at ",
                           call.site.file, ":", call.site.line));
    }
    std::int64_t entries = 0;
    for (const std::int64_t count : counts.wait()) entries += count;
    std::vector<std::int64_t> value_sizes = tensor.sizes().slice(tensor.sparse_dim()).vec();
    value_sizes.insert(value_sizes.begin(), entries);
    const at::Tensor all_indices = copy_to_torch(indices.wait().tensor, {entries, tensor.sparse_dim()}, at::kLong).t();
    const at::Tensor all_values = copy_to_torch(values.wait().tensor, value_sizes, tensor.scalar_type());
    tensor.copy_(at::sparse_coo_tensor(all_indices, all_values, tensor.sizes(), tensor.options()).coalesce());
  };
  return started;
}

}  // namespace tutti::pytorch
