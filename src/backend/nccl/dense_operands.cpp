#include "backend/nccl/dense_operands.hpp"

#include "tensor/gpu_copy.hpp"

namespace tutti::nccl {
namespace {

/// Visits each tensor with its place in a block that holds them end to end.
void for_each_place(const std::vector<Tensor>& tensors, std::byte* block, const auto& visit) {
  for (const Tensor& tensor : tensors) {
    if (tensor.numel() > 0) visit(tensor, Tensor::borrow(block, tensor.shape(), tensor.dtype()));
    block += tensor.nbytes();
  }
}

std::byte* dense(const FlatTensors& tensors) noexcept {
  return tensors.count() == 0 ? nullptr : tensors.dense(0, tensors.count());
}

}  // namespace

DenseOperands::DenseOperands(const GpuLaunch::Call& call, int rank, cuda::Queue queue, Scratch& scratch,
                             const Copy& copy)
    : input(dense(call.collective->input)), output(dense(call.collective->output)), call_(call) {
  const Collective& collective = *call.collective;
  const auto allocate = [&](const FlatTensors& tensors) {
    return static_cast<std::byte*>(
        scratch.emplace_back(cuda::allocate_scratch(tensors.count() * size_of(collective.dtype), queue)).get());
  };
  if (collective.input.count() > 0 && (input == nullptr || call.operands->copies_input)) {
    std::byte* packed = allocate(collective.input);
    for_each_place(call.operands->inputs, packed,
                   [&](const Tensor& tensor, const Tensor& place) { for_each_copy(place, tensor, copy); });
    input = packed;
    if (collective.is_in_place) output = packed;
    // The root of a broadcast in place may be read-only.
    is_output_staged_ = collective.is_in_place && (collective.kind != CallKind::broadcast || collective.root != rank);
  }
  if (collective.output.count() > 0 && output == nullptr) {
    output = allocate(collective.output);
    is_output_staged_ = true;
  }
}

void DenseOperands::finish(const Copy& copy) const {
  if (!is_output_staged_) return;
  for_each_place(call_.operands->outputs, output,
                 [&](const Tensor& tensor, const Tensor& place) { for_each_copy(tensor, place, copy); });
}

}  // namespace tutti::nccl
