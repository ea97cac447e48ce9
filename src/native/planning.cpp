#include "native/planning.hpp"

#include <algorithm>
#include <bit>

#include "native/thresholds.hpp"

namespace tutti::native {
namespace {

/// Streams on one link share this many full windows.
constexpr int windows_per_link = 4;

}  // namespace

void plan(Transfer& transfer, const transport::TransportParams& geometry, bool is_mapped) {
  const Collective& moved = *transfer.request.payload;
  const GroupView& group = transfer.group();
  const bool has_partials = group.topology && reduces(moved.kind);
  const int element_shift = std::countr_zero(size_of(has_partials ? partial_dtype(moved) : contributed_dtype(moved)));
  const algorithms::PlanKey problem{
      .kind = moved.kind,
      .rank = group.rank,
      .size = group.size(),
      .root = moved.root,
      .count = moved.kind == CallKind::recv && !transfer.is_token() ? transfer.envelope.count : moved.count,
      .small_count = static_cast<std::int64_t>(small_bytes(group, geometry) >> element_shift),
      .is_in_place = moved.is_in_place,
      .is_mapped = is_mapped,
      .is_sparse = transfer.is_sparse,
      .topology = group.topology.get(),
      .topology_id = group.topology ? group.context : 0};
  const bool is_even = moved.input_counts.empty() && moved.output_counts.empty();
  if (!is_even || transfer.problem != problem) {
    transfer.problem.reset();  // If planning throws, it leaves half a schedule.
    algorithms::plan(problem, {.input = moved.input_counts, .output = moved.output_counts}, transfer.schedule);
    transfer.problem = is_even ? std::optional(problem) : std::nullopt;
  }
  transfer.chunk_shift = std::countr_zero(geometry.chunk_bytes) - element_shift;
  const std::span<const algorithms::Step> steps = transfer.schedule.steps();
  transfer.progress.resize(steps.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    transfer.progress[i] = {.done = 0,
                            .total = (std::max<std::int64_t>(steps[i].count - 1, 0) >> transfer.chunk_shift) + 1};
  }
  transfer.unfinished = static_cast<int>(steps.size());
  transfer.next_step = 0;
  transfer.is_planned = true;
}

void wire(Transfer& transfer) {
  const algorithms::Wiring* wiring = transfer.schedule.links().data();
  for (PeerState& link : transfer.links) {
    const auto window = [full = link.peer->window_chunks()](std::uint32_t streams) {
      return streams <= windows_per_link ? full : std::max(1, full * windows_per_link / static_cast<int>(streams));
    };
    link.window_out = window(wiring->streams_out);
    link.window_in = window(wiring->streams_in);
    const std::size_t streams = std::max(wiring->streams_out, wiring->streams_in);
    TUTTI_ASSERT(streams <= max_streams(transfer.group().size()));
    if (link.streams.size() < streams) link.streams.resize(streams);
    ++wiring;
  }
}

}  // namespace tutti::native
