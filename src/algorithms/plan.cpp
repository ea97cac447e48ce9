#include "algorithms/plan.hpp"

#include "algorithms/direct.hpp"
#include "algorithms/hierarchical.hpp"
#include "algorithms/host_tree.hpp"
#include "base/assert.hpp"

namespace tutti::algorithms {

void plan(const PlanKey& key, const Shares& shares, Schedule& schedule) {
  TUTTI_ASSERT(key.rank >= 0 && key.rank < key.size && key.count >= 0);
  TUTTI_ASSERT(shares.input.empty() || std::ssize(shares.input) == key.size);
  TUTTI_ASSERT(shares.output.empty() || std::ssize(shares.output) == key.size);
  TUTTI_ASSERT(!key.is_sparse || key.topology != nullptr);
  Builder builder(key, shares, schedule);
  if (key.topology == nullptr || is_point_to_point(key.kind)) return plan_direct(builder);
  HostTree tree(builder);
  const bool is_small = key.count <= key.small_count;
  // A small all_reduce's data passes along every branch and back, which is all that agreement needs.
  if (is_small && key.kind == CallKind::all_reduce && key.is_sparse) return tree.all_reduce();
  // Only a sparse all_reduce has the link from a rank to itself that a hierarchical one needs.
  const bool must_be_direct = key.kind == CallKind::all_reduce && !key.is_sparse;
  if (is_small && key.kind == CallKind::reduce) {
    tree.reduce();
  } else if (is_small && key.kind == CallKind::broadcast) {
    tree.broadcast();
  } else if (must_be_direct || key.topology->most_members() == 1 || !plan_hierarchical(builder)) {
    plan_direct(builder);
  }
  // Even a call with a link to every rank must agree. A rank that made a sparse call in its place sent most ranks no
  // announcement, and they may have matched that of its next call.
  tree.agree();
}

}  // namespace tutti::algorithms
