// Costs are counted in bytes that a rank could have moved to a peer instead. docs/native.md has the
// measurements, and says which are extrapolated.
#include "native/thresholds.hpp"

#include <algorithm>
#include <bit>

namespace tutti::native {
namespace {

/// What a further round costs: a wait, and a frame for each peer.
struct RoundCost {
  std::size_t wait;
  std::size_t frame;
};

constexpr RoundCost between_cores{.wait = 8 << 10, .frame = 2 << 10};
/// On shared cores a wait is a switch of process, and a frame may have to wake one.
constexpr RoundCost on_shared_cores{.wait = 32 << 10, .frame = 16 << 10};
/// Between hosts a frame is a system call at each end.
constexpr RoundCost between_hosts{.wait = 16 << 10, .frame = 16 << 10};

/// Reducing this many bytes that are at hand costs as much as moving one.
constexpr std::size_t reduced_per_moved = 8;
/// One round keeps some four copies of the tensor in use, which are at hand only if they fit in half of the cache.
constexpr std::size_t cache_per_tensor = 8;

/// The tree of two hosts serves up to this much, and that of more hosts less.
constexpr std::size_t max_tree_bytes = 64 << 10;
/// The tree of hosts also serves any tensor that would give each host less than this to reduce.
constexpr std::size_t min_bytes_per_host = 2 << 10;

std::size_t cost_of_round(const GroupView& group, const transport::TransportParams& params) noexcept {
  const RoundCost& within_host = params.has_shared_cores ? on_shared_cores : between_cores;
  const RoundCost& cost = group.spans_hosts ? between_hosts : within_host;
  return cost.wait + cost.frame * (group.size() - 1);
}

}  // namespace

/// For n ranks and S bytes, one round moves S(n-1)(n-2)/n more than two do, and reduces S(n-1)(n-1)/n more.
std::size_t small_bytes(const GroupView& group, const transport::TransportParams& params) noexcept {
  if (group.topology) {
    const auto hosts = static_cast<std::size_t>(group.topology->hosts());
    return std::max(max_tree_bytes >> std::bit_width(hosts - 2), min_bytes_per_host * hosts);
  }
  const auto ranks = static_cast<std::size_t>(group.size());
  // Only the first chunk goes with the announcement, so a longer tensor takes a second round anyway.
  const std::size_t most = std::min(params.chunk_bytes, params.cache_bytes / cache_per_tensor);
  if (ranks == 1) return most;
  const std::size_t extra = (ranks - 1) * (reduced_per_moved * (ranks - 2) + ranks - 1);
  return std::min(cost_of_round(group, params) * ranks * reduced_per_moved / extra, most);
}

/// One round moves S(n-1)(n-1)/n more than reducing in place does, whose own two rounds have no data to hide behind.
std::size_t mapped_bytes(const GroupView& group, const transport::TransportParams& params) noexcept {
  const auto ranks = static_cast<std::size_t>(group.size());
  const std::size_t extra = std::max<std::size_t>((ranks - 1) * (ranks - 1), 1);
  const std::size_t level = 2 * cost_of_round(group, params) * ranks / extra;
  return std::max(std::min(level, small_bytes(group, params)) + 1, min_mapped_bytes);
}

}  // namespace tutti::native
