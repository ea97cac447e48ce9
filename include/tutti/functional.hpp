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

  /// The group that was given, or that of the dimension.
  [[nodiscard]] const Group& get() const noexcept { return *group_; }

 private:
  const Group* group_;
};

/// The root's `input`. Elsewhere only its shape and dtype matter.
TUTTI_API AsyncTensor broadcast(const Input& input, int root, GroupRef group, const CallOptions& options = {});

/// The reduction of all ranks' inputs, in the shape of this one's.
TUTTI_API AsyncTensor all_reduce(const Input& input, GroupRef group, const ReduceOptions& options = {});

/// The ranks' inputs, concatenated along `dim`. One without dimensions counts as having shape {1}.
TUTTI_API AsyncTensor all_gather(const Input& input, GroupRef group, const AllGatherDimOptions& options = {});

/// This rank's equal part, along `dim`, of the reduction.
TUTTI_API AsyncTensor reduce_scatter(const Input& input, GroupRef group, const ReduceScatterDimOptions& options = {});

/// As `Calls::all_to_all` of one tensor. Without `output_splits`, every rank sends this one what it sends itself.
TUTTI_API AsyncTensor all_to_all(const Input& input, GroupRef group, const AllToAllOptions& options = {});

/// Each rank `r` sends its input to rank `destinations[r]`, which must be a permutation.
TUTTI_API AsyncTensor permute(const Input& input, const Ranks& destinations, GroupRef group,
                              const CallOptions& options = {});

/// A coalesced form makes one call for each input, and starts them together.
TUTTI_MUST_AWAIT TUTTI_API std::vector<AsyncTensor> all_reduce_coalesced(const Inputs& inputs, GroupRef group,
                                                                         const ReduceOptions& options = {});
TUTTI_MUST_AWAIT TUTTI_API std::vector<AsyncTensor> all_gather_coalesced(const Inputs& inputs, GroupRef group,
                                                                         const AllGatherDimOptions& options = {});
/// `dims` has one dimension per input.
TUTTI_MUST_AWAIT TUTTI_API std::vector<AsyncTensor> reduce_scatter_coalesced(const Inputs& inputs,
                                                                             std::span<const std::int64_t> dims,
                                                                             GroupRef group,
                                                                             const ReduceOptions& options = {});

// The backward forms, for an autograd to call. Each takes the gradient of the output and the forward call's other
// arguments, and gives the gradient of the input. As in PyTorch, `sum` is the only reduction that has one.

/// The sum of the gradients at the root, and zeros elsewhere.
TUTTI_API AsyncTensor broadcast_backward(const Input& gradient, int root, GroupRef group,
                                         const CallOptions& options = {});
/// The sum of the gradients.
TUTTI_API AsyncTensor all_reduce_backward(const Input& gradient, GroupRef group, const ReduceOptions& options = {});
/// This rank's part of the sum of the gradients. For an input without dimensions, it has shape {1}.
TUTTI_API AsyncTensor all_gather_backward(const Input& gradient, GroupRef group,
                                          const AllGatherDimOptions& options = {});
/// The gradients, concatenated along `dim`.
TUTTI_API AsyncTensor reduce_scatter_backward(const Input& gradient, GroupRef group,
                                              const ReduceScatterDimOptions& options = {});
/// Sends each part back. The splits are those of the forward call, not swapped.
TUTTI_API AsyncTensor all_to_all_backward(const Input& gradient, GroupRef group, const AllToAllOptions& options = {});
/// Sends each gradient to the rank that its tensor came from.
TUTTI_API AsyncTensor permute_backward(const Input& gradient, const Ranks& destinations, GroupRef group,
                                       const CallOptions& options = {});
/// A coalesced backward form makes one call for each gradient, and starts them together.
TUTTI_MUST_AWAIT TUTTI_API std::vector<AsyncTensor> all_reduce_coalesced_backward(const Inputs& gradients,
                                                                                  GroupRef group,
                                                                                  const ReduceOptions& options = {});
TUTTI_MUST_AWAIT TUTTI_API std::vector<AsyncTensor> all_gather_coalesced_backward(
    const Inputs& gradients, GroupRef group, const AllGatherDimOptions& options = {});
TUTTI_MUST_AWAIT TUTTI_API std::vector<AsyncTensor> reduce_scatter_coalesced_backward(
    const Inputs& gradients, std::span<const std::int64_t> dims, GroupRef group, const ReduceOptions& options = {});

}  // namespace tutti
