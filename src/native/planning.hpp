#pragma once

#include "kernels/reduce.hpp"
#include "native/transfer.hpp"

/// Which schedule a transfer gets, and how that is cut into chunks.
namespace tutti::native {

/// The dtype in which contributions travel. Products are not rounded before they are summed.
inline DType contributed_dtype(const Collective& moved) noexcept {
  return moved.reduction.op() == ReduceOp::premul_sum ? kernels::accumulator_of(moved.dtype) : moved.dtype;
}

/// That of partial results. A custom function has no wider one to work in.
inline DType partial_dtype(const Collective& moved) noexcept {
  return moved.reduction.op() == ReduceOp::custom ? moved.dtype : kernels::accumulator_of(moved.dtype);
}

/// Gives `transfer` its schedule.
void plan(Transfer& transfer, const transport::TransportParams& geometry, bool is_mapped);
/// Fits its links to that.
void wire(Transfer& transfer);

}  // namespace tutti::native
