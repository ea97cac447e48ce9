#pragma once

// With TUTTI_BACKEND=nccl, the tests that use these put their tensors on the GPU.

#include <tutti/cuda.hpp>

#include <algorithm>
#include <bit>
#include <cstdlib>

namespace tutti::test {

inline bool uses_gpu() {
  const char* backend = std::getenv("TUTTI_BACKEND");
  return backend != nullptr && std::string_view(backend) == "nccl";
}

/// `tensor`, or a contiguous copy on the group's GPU. It blocks.
inline Tensor placed(const Tensor& tensor, const Group& group) {
  return uses_gpu() ? cuda::to_device(tensor, group.device()).wait() : tensor;
}

/// `tensor`, or a copy on the host. It blocks.
inline Tensor fetched(const Tensor& tensor) {
  return tensor.device().type == DeviceType::cpu ? tensor : cuda::to_host(tensor).wait();
}

/// Whether the backend under test has this reduction, and rounds it as the others do. NCCL rounds halves at every
/// step, and multiplies an average of floats by a reciprocal.
inline bool reduces_exactly(DType dtype, ReduceOp op, int ranks) {
  if (!uses_gpu()) return true;
  const bool is_half = dtype == DType::f16 || dtype == DType::bf16;
  const bool has_one_rounding =
      op == ReduceOp::min || op == ReduceOp::max || (ranks <= 2 && op != ReduceOp::premul_sum);
  const bool has_reciprocal =
      op == ReduceOp::avg && dtype >= DType::f16 && !std::has_single_bit(static_cast<unsigned>(ranks));
  const bool is_rounded = (is_half && !has_one_rounding) || has_reciprocal;
  return !is_rounded && BackendRegistry().find("nccl")->supports(CallKind::all_reduce, dtype, op);
}

}  // namespace tutti::test
