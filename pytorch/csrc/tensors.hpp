#pragma once

#include <ATen/core/Tensor.h>
#include <tutti/reduction.hpp>
#include <tutti/tensor.hpp>

#include <torch/csrc/distributed/c10d/Types.hpp>
#include <utility>
#include <vector>

namespace tutti::pytorch {

/// Gives one call Tutti's views of PyTorch's tensors. Each view keeps its storage alive, and has the same elements in
/// the same order, in as few dimensions as it can.
/// One that still has more than Tutti takes is copied.
class Operands {
 public:
  enum class Rows : bool { merged, kept };  ///< `kept` leaves dimension 0 as it is, for splits that count along it.

  Tensor input(const at::Tensor& tensor, Rows rows = Rows::merged) { return view(tensor, rows, false); }
  Tensor output(const at::Tensor& tensor, Rows rows = Rows::merged) { return view(tensor, rows, true); }
  std::vector<Tensor> inputs(at::TensorList tensors);
  std::vector<Tensor> outputs(at::TensorList tensors);
  /// `outputs` for tensors that are each reduced in place. One that may overlap another, as tied weights do, is copied.
  std::vector<Tensor> separate_outputs(at::TensorList tensors);

  /// The outputs that were copied, each with the copy that the call writes in its place.
  std::vector<std::pair<at::Tensor, at::Tensor>> staged;

 private:
  Tensor view(const at::Tensor& tensor, Rows rows, bool is_output);
};

/// The one tensor of a call's list.
const at::Tensor& only(at::TensorList tensors);

/// A new PyTorch tensor with the elements of a contiguous one of Tutti's.
at::Tensor copy_to_torch(const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType type);

/// Tutti's reduction for `op` on `tensors`. Throws if their dtype is one that Tutti can only move.
Reduction reduction_of(const c10d::ReduceOp& op, at::TensorList tensors);

}  // namespace tutti::pytorch
