#include "backend/native/planning.hpp"

#include <algorithm>
#include <bit>

namespace tutti::native {
namespace {

/// Above this many bytes from all peers together, a second round that divides the work pays for itself. In shared
/// memory that is where they outgrow the first-level cache.
constexpr std::size_t one_round_total_bytes = 32 << 10;
constexpr std::size_t tcp_one_round_total_bytes = 64 << 10;
/// The tree of hosts also serves any tensor that would give each host less than this to reduce.
constexpr std::size_t min_bytes_per_host = 2 << 10;

/// Streams on one link share this many full windows.
constexpr int windows_per_link = 4;

}  // namespace

std::size_t small_bytes(const Membership& group, const transport::Geometry& geometry) noexcept {
  const int parties = group.topology ? group.topology->hosts() : group.size();
  const int peers_shift = std::bit_width(static_cast<unsigned>(std::max(parties - 2, 0)));
  if (group.topology) return std::max(tcp_one_round_total_bytes >> peers_shift, min_bytes_per_host * parties);
  // Two ranks send each other the same bytes either way.
  if (parties == 2) return geometry.chunk_bytes;
  const std::size_t total_bytes = group.spans_hosts ? tcp_one_round_total_bytes : one_round_total_bytes;
  return std::min(total_bytes >> peers_shift, geometry.chunk_bytes);
}

void plan(Transfer& transfer, const transport::Geometry& geometry, bool is_mapped) {
  const Collective& moved = *transfer.request.moved;
  const Membership& group = transfer.group();
  const bool has_partials = group.topology && reduces(moved.kind);
  const int element_shift = std::countr_zero(size_of(has_partials ? partial_dtype(moved) : contributed_dtype(moved)));
  const algorithms::Problem problem{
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
  for (Link& link : transfer.links) {
    const auto window = [full = link.peer->window_chunks()](std::uint32_t streams) {
      return streams <= windows_per_link ? full : std::max(1, full * windows_per_link / static_cast<int>(streams));
    };
    link.window_out = window(wiring->streams_out);
    link.window_in = window(wiring->streams_in);
    const std::size_t streams = std::max(wiring->streams_out, wiring->streams_in);
    if (link.streams.size() < streams) link.streams.resize(streams);
    ++wiring;
  }
}

}  // namespace tutti::native
