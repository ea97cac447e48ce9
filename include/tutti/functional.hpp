#pragma once

// The functional collectives. Each starts at once, leaves its input as it is, and returns a new, contiguous tensor.
// An input that is an `AsyncTensor` is not waited for: the call keeps its place, and fails if that does.
// Matching, lifetime and failure are as for `Calls`.

#include <tutti/group.hpp>

namespace tutti {

/// The ranks of a call: a `Group`, a `DeviceMesh` of one dimension, or a mesh and a dimension, as in `{mesh, "tp"}`.
/// It only converts, and must not outlive its argument.
class GroupRef {
 public:
  GroupRef(const Group& group) noexcept : group_(&group) {}

  template <class Mesh, class... Dim>
    requires requires(const Mesh& mesh, const Dim&... dim) {
      { mesh.group(dim...) } -> std::same_as<const Group&>;
    }
  GroupRef(const Mesh& mesh, const Dim&... dim) : group_(&mesh.group(dim...)) {}

  [[nodiscard]] const Group& get() const noexcept { return *group_; }

 private:
  const Group* group_;
};

/// The root's `input`. Elsewhere only its shape and dtype matter.
AsyncTensor broadcast(const Input& input, int root, GroupRef group, const CallOptions& options = {});

AsyncTensor all_reduce(const Input& input, GroupRef group, const ReduceOptions& options = {});

/// The ranks' inputs, concatenated along `dim`. One without dimensions counts as having shape {1}.
AsyncTensor all_gather(const Input& input, GroupRef group, const AllGatherDimOptions& options = {});

/// This rank's equal part, along `dim`, of the reduction.
AsyncTensor reduce_scatter(const Input& input, GroupRef group, const ReduceScatterDimOptions& options = {});

/// As `Calls::all_to_all` of one tensor. Without `output_splits`, every rank sends this one what it sends itself.
AsyncTensor all_to_all(const Input& input, GroupRef group, const AllToAllOptions& options = {});

/// Each rank `r` sends its input to rank `destinations[r]`, which must be a permutation.
AsyncTensor permute(const Input& input, const Ranks& destinations, GroupRef group, const CallOptions& options = {});

/// These do one call for each input, started together.
std::vector<AsyncTensor> all_reduce_coalesced(const Inputs& inputs, GroupRef group, const ReduceOptions& options = {});
std::vector<AsyncTensor> all_gather_coalesced(const Inputs& inputs, GroupRef group,
                                              const AllGatherDimOptions& options = {});
/// `dims` has one dimension per input.
std::vector<AsyncTensor> reduce_scatter_coalesced(const Inputs& inputs, std::span<const std::int64_t> dims,
                                                  GroupRef group, const ReduceOptions& options = {});

// The backward forms, for an autograd to call. Each takes the gradient of the output and the forward call's other
// arguments, and gives the gradient of the input. As in PyTorch, `sum` is the only reduction that has one.

/// The sum of the gradients at the root, and zeros elsewhere.
AsyncTensor broadcast_backward(const Input& gradient, int root, GroupRef group, const CallOptions& options = {});
AsyncTensor all_reduce_backward(const Input& gradient, GroupRef group, const ReduceOptions& options = {});
/// For an input without dimensions, the result has shape {1}.
AsyncTensor all_gather_backward(const Input& gradient, GroupRef group, const AllGatherDimOptions& options = {});
AsyncTensor reduce_scatter_backward(const Input& gradient, GroupRef group, const ReduceScatterDimOptions& options = {});
AsyncTensor all_to_all_backward(const Input& gradient, GroupRef group, const AllToAllOptions& options = {});
AsyncTensor permute_backward(const Input& gradient, const Ranks& destinations, GroupRef group,
                             const CallOptions& options = {});
std::vector<AsyncTensor> all_reduce_coalesced_backward(const Inputs& gradients, GroupRef group,
                                                       const ReduceOptions& options = {});
std::vector<AsyncTensor> all_gather_coalesced_backward(const Inputs& gradients, GroupRef group,
                                                       const AllGatherDimOptions& options = {});
std::vector<AsyncTensor> reduce_scatter_coalesced_backward(const Inputs& gradients, std::span<const std::int64_t> dims,
                                                           GroupRef group, const ReduceOptions& options = {});

}  // namespace tutti
