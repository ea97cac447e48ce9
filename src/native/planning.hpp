#pragma once

#include <list>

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

/// Gives transfers their schedules, and keeps those of the shapes of call that it has seen most recently.
class Planner {
 public:
  explicit Planner(const transport::TransportParams& params) noexcept : params_(params) {}

  void plan(Transfer& transfer, bool is_mapped);

 private:
  struct Plan {
    algorithms::PlanKey key;
    algorithms::Schedule schedule;
  };

  /// The schedule of a call with equal shares.
  const algorithms::Schedule& schedule_for(const algorithms::PlanKey& key);

  const transport::TransportParams& params_;
  std::list<Plan> recent_;  // The latest first.
};

/// Gives the links of `transfer` the flows and windows that its schedule needs.
void bind_links(Transfer& transfer);

}  // namespace tutti::native
