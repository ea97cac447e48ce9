#pragma once

#include "kernels/reduce.hpp"
#include "native/endpoint_table.hpp"
#include "native/transfer.hpp"

/// Which schedule a transfer gets, and how that is cut into chunks.
namespace tutti::native {

/// The dtype in which contributions travel. Products are not rounded before they are summed.
inline DType contributed_dtype(const Collective& payload) noexcept {
  return payload.reduction.op() == ReduceOp::premul_sum ? kernels::accumulator_of(payload.dtype) : payload.dtype;
}

/// The dtype of partial results. A custom function has no wider one to work in.
inline DType partial_dtype(const Collective& payload) noexcept {
  return payload.reduction.op() == ReduceOp::custom ? payload.dtype : kernels::accumulator_of(payload.dtype);
}

/// Gives `transfer` its schedule.
void plan(Transfer& transfer, const transport::TransportParams& params, bool is_mapped);
/// Gives the links of `transfer` the flows and windows that its schedule needs.
void bind_links(Transfer& transfer);

/// Where the members of `group` can map a tensor of this rank's, if they can and it is long enough to be worth it.
std::optional<transport::shm::Segment> find_mappable(const GroupView& group, const EndpointTable& endpoints,
                                                     const std::byte* data, std::size_t bytes);

}  // namespace tutti::native
