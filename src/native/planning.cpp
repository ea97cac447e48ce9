#include "native/planning.hpp"

#include <algorithm>
#include <bit>

#include "algorithms/plan.hpp"
#include "native/thresholds.hpp"

namespace tutti::native {
namespace {

/// Flows on one link share this many full windows.
constexpr int windows_per_link = 4;

constexpr std::size_t max_plans = 32;

}  // namespace

const algorithms::Schedule& Planner::schedule_for(const algorithms::PlanKey& key) {
  const auto found = std::ranges::find(recent_, key, &Plan::key);
  if (found != recent_.end()) {
    recent_.splice(recent_.begin(), recent_, found);
    return found->schedule;
  }
  std::list<Plan> fresh;  // If planning throws, half a schedule goes with it.
  recent_.size() < max_plans ? void(fresh.emplace_back())
                             : fresh.splice(fresh.end(), recent_, std::prev(recent_.end()));
  algorithms::plan(fresh.front().key = key, {}, fresh.front().schedule);
  recent_.splice(recent_.begin(), fresh);
  return recent_.front().schedule;
}

void Planner::plan(Transfer& transfer, bool is_mapped) {
  const Collective& payload = *transfer.request.payload;
  const GroupView& group = transfer.group();
  const bool has_partials = group.topology && reduces(payload.kind);
  const int element_shift =
      std::countr_zero(size_of(has_partials ? partial_dtype(payload) : contributed_dtype(payload)));
  const algorithms::PlanKey plan_key{
      .kind = payload.kind,
      .rank = group.rank,
      .size = group.size(),
      .root = payload.root,
      .count = payload.kind == CallKind::recv && !transfer.is_header_only() ? transfer.envelope.count : payload.count,
      .width = payload.reduction.width(),
      .small_count = static_cast<std::int64_t>(small_bytes(group, params_) >> element_shift),
      .is_in_place = payload.is_in_place,
      .is_mapped = is_mapped,
      .is_sparse = transfer.is_sparse,
      .topology = group.topology.get(),
      .topology_id = group.topology_id};
  const bool is_even = payload.input_counts.empty() && payload.output_counts.empty();
  if (!is_even || transfer.plan_key != plan_key) {
    transfer.plan_key.reset();  // If planning throws, it leaves half a schedule.
    if (is_even) {
      transfer.schedule = schedule_for(plan_key);
      transfer.plan_key = plan_key;
    } else {
      algorithms::plan(plan_key, {.input = payload.input_counts, .output = payload.output_counts}, transfer.schedule);
    }
  }
  // A send of one chunk does not wait for its receive, and a small reduction in place does not wait for its readers.
  const bool is_buffered = payload.kind == CallKind::send &&
                           (payload.count << element_shift) <= static_cast<std::int64_t>(params_.chunk_bytes);
  const bool is_overwritten = payload.is_in_place && reduces(payload.kind) && payload.count <= plan_key.small_count;
  transfer.may_lend = !is_buffered && !is_overwritten;
  transfer.chunk_count = static_cast<std::int64_t>(params_.chunk_bytes >> element_shift);
  if (plan_key.width > 1) transfer.chunk_count -= transfer.chunk_count % plan_key.width;
  const std::span<const algorithms::Step> steps = transfer.schedule.steps();
  transfer.progress.resize(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::int64_t count = steps[i].count;
    transfer.progress[i] = {.done = 0,
                            .total = count <= transfer.chunk_count ? 1 : ((count - 1) / transfer.chunk_count) + 1};
  }
  transfer.unfinished = static_cast<int>(steps.size());
  transfer.next_step = 0;
  transfer.is_planned = true;
}

void bind_links(Transfer& transfer) {
  const algorithms::PeerFlows* planned = transfer.schedule.links().data();
  for (PeerState& link : transfer.links) {
    const auto window = [full = link.peer->window_chunks()](std::uint32_t flows) {
      return flows <= windows_per_link ? full : std::max(1, full * windows_per_link / static_cast<int>(flows));
    };
    link.window_out = window(planned->flows_out);
    link.window_in = window(planned->flows_in);
    const std::size_t flows = std::max(planned->flows_out, planned->flows_in);
    TUTTI_ASSERT(flows <= max_flows(transfer.group().size()));
    if (link.flows.size() < flows) link.flows.resize(flows);
    ++planned;
  }
}

}  // namespace tutti::native
