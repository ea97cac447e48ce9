// Where schedules switch on hosts other than this one. The figures are those of docs/native.md.
#include "native/thresholds.hpp"

#include <doctest/doctest.h>

#include "transport/shm/inbound.hpp"

namespace tutti::native {
namespace {

enum class Way : std::uint8_t { own_cores, shared_cores, tcp };

/// What `threshold` gives for worlds of 2, 3, 4 and 8 ranks, and 64 if they are flat, in tenths of a KiB.
std::vector<std::size_t> tenths_by_size(auto threshold, Way way, std::size_t cache_bytes = 1 << 20) {
  std::vector<std::size_t> tenths;
  for (const int ranks : {2, 3, 4, 8, 64}) {
    GroupView group;
    group.world_ranks.resize(ranks);
    group.spans_hosts = way == Way::tcp;
    if (group.spans_hosts && ranks > 8) break;
    const int here = group.spans_hosts ? 1 : ranks;
    transport::TransportParams params =
        transport::shm::InboundLayout(here, here, !group.spans_hosts, cache_bytes).params();
    params.has_shared_cores = way == Way::shared_cores;
    tenths.push_back((threshold(group, params) * 10 + 512) / 1024);
  }
  return tenths;
}

TEST_CASE("thresholds follow the ranks, the cost of a round and the cache") {
  using Tenths = std::vector<std::size_t>;
  CHECK(tenths_by_size(small_bytes, Way::own_cores) == Tenths{1280, 144, 79, 37, 19});
  CHECK(tenths_by_size(small_bytes, Way::shared_cores) == Tenths{1280, 640, 449, 239, 40});
  CHECK(tenths_by_size(small_bytes, Way::tcp) == Tenths{1280, 576, 359, 213});
  CHECK(tenths_by_size(small_bytes, Way::tcp, 256 << 10) == Tenths{320, 320, 320, 213});
  CHECK(tenths_by_size(mapped_bytes, Way::own_cores) == Tenths{400, 144, 80, 80, 80});
  CHECK(tenths_by_size(mapped_bytes, Way::shared_cores) == Tenths{1280, 640, 449, 239, 80});
}

}  // namespace
}  // namespace tutti::native
