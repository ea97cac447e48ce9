#include "algorithms/plan.hpp"

#include "algorithms/direct.hpp"
#include "algorithms/hierarchical.hpp"
#include "algorithms/host_tree.hpp"
#include "base/assert.hpp"

namespace tutti::algorithms {

void plan(const PlanKey& problem, const Shares& shares, Schedule& schedule) {
  TUTTI_ASSERT(problem.rank >= 0 && problem.rank < problem.size && problem.count >= 0);
  TUTTI_ASSERT(shares.input.empty() || std::ssize(shares.input) == problem.size);
  TUTTI_ASSERT(shares.output.empty() || std::ssize(shares.output) == problem.size);
  TUTTI_ASSERT(!problem.is_sparse || problem.topology != nullptr);
  Builder builder(problem, shares, schedule);
  if (problem.topology == nullptr || is_point_to_point(problem.kind)) return plan_direct(builder);
  HostTree tree(builder);
  const bool is_small = problem.count <= problem.small_count;
  // Its data passes along every branch and back, which is all that agreement needs.
  if (is_small && problem.kind == CallKind::all_reduce) return tree.all_reduce();
  if (is_small && problem.kind == CallKind::reduce) {
    tree.reduce();
  } else if (is_small && problem.kind == CallKind::broadcast) {
    tree.broadcast();
  } else if (problem.topology->most_members() == 1 || !plan_relayed(builder)) {
    plan_direct(builder);
  }
  // Even with a link to everyone: a rank that made a sparse call in place of this one sent most of them no open frame,
  // and they may have matched that of its next call.
  tree.agree();
}

}  // namespace tutti::algorithms
