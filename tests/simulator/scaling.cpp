// Prints the table of docs/scaling.md, which it counts from every rank's real schedule.
#include <fmt/format.h>

#include <array>

#include "algorithms/plan.hpp"
#include "base/text.hpp"
#include "native/thresholds.hpp"
#include "transport/shm/inbound.hpp"

namespace tutti {
namespace {

using algorithms::Operand;
using algorithms::Schedule;

constexpr std::int64_t element_bytes = sizeof(float);
constexpr std::int64_t small = 1 << 10;
constexpr std::int64_t large = 64 << 20;

struct Job {
  int hosts;
  int ranks_per_host;
};

struct Workload {
  const char* name;
  CallKind kind;
  std::int64_t bytes;  // Of a rank's larger side.
};

constexpr std::array jobs{Job{1, 8}, Job{64, 1}, Job{8, 8}, Job{64, 8}, Job{64, 64}, Job{512, 8}};
constexpr std::array workloads{
    Workload{"barrier", CallKind::barrier, 0},
    Workload{"all_reduce", CallKind::all_reduce, small},
    Workload{"all_reduce", CallKind::all_reduce, large},
    Workload{"broadcast", CallKind::broadcast, small},
    Workload{"broadcast", CallKind::broadcast, large},
    Workload{"all_gather", CallKind::all_gather, large},
    Workload{"reduce_scatter", CallKind::reduce_scatter, large},
    Workload{"all_to_all", CallKind::all_to_all, large},
};

std::string text_of_bytes(std::int64_t bytes) {
  if (bytes == 0) return "0";
  const bool is_large = bytes >= 1 << 20;
  return fmt::format("{:.4g} {}", static_cast<double>(bytes) / (is_large ? 1 << 20 : 1 << 10),
                     is_large ? "MiB" : "KiB");
}

/// One row of the table. The schedules of 4,096 ranks would not fit in memory together, so each sweep plans them again.
class TableRow {
 public:
  TableRow(Job job, const Workload& workload)
      : job_(job), size_(job.hosts * job.ranks_per_host), first_flow_(static_cast<std::size_t>(size_) * size_) {
    for (int rank = 0; rank < size_; ++rank) group_.world_ranks.push_back(host_of(rank));
    auto topology = std::make_unique<algorithms::Topology>(group_.world_ranks);
    group_.spans_hosts = job.hosts > 1;
    if (!topology->is_flat()) group_.topology = std::move(topology);
    const transport::shm::InboundLayout layout(job.ranks_per_host, job.ranks_per_host, job.hosts == 1,
                                               transport::usual_core_cache_bytes);
    const bool is_whole = workload.kind == CallKind::all_reduce || workload.kind == CallKind::broadcast;
    key_ = {.kind = workload.kind,
            .size = size_,
            .count = workload.bytes / element_bytes / (is_whole ? 1 : size_),
            .small_count = static_cast<std::int64_t>(native::small_bytes(group_, layout.params())) / element_bytes,
            .is_in_place = is_whole,
            .is_sparse = group_.topology && workload.kind != CallKind::all_to_all,
            .topology = group_.topology.get()};
  }

  std::string text() {
    std::vector<std::int64_t> bytes_by_host(job_.hosts);
    for_each_rank([&](int rank) { count_traffic(rank, bytes_by_host[host_of(rank)]); });
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      for_each_rank([&](int rank) { has_grown |= extend_chains(rank); });
    }
    return fmt::format("{} | {} | {} | {} | {}", rounds_, text_of_bytes(most_bytes_),
                       text_of_bytes(std::ranges::max(bytes_by_host)), most_peers_, most_connections_);
  }

 private:
  [[nodiscard]] int host_of(int rank) const noexcept { return rank / job_.ranks_per_host; }
  [[nodiscard]] int peer_of(const Operand& operand) const noexcept { return schedule_.links()[operand.link].rank; }

  void for_each_rank(const auto& visit) {
    for (key_.rank = 0; key_.rank < size_; ++key_.rank) {
      algorithms::plan(key_, {}, schedule_);
      visit(key_.rank);
    }
  }

  void count_traffic(int rank, std::int64_t& leaving_host) {
    int peers = 0;
    int connections = 0;
    for (const algorithms::PeerFlows& link : schedule_.links()) {
      peers += link.rank != rank ? 1 : 0;
      connections += host_of(link.rank) != host_of(rank) ? 1 : 0;
      first_flow_[(rank * size_) + link.rank] = static_cast<std::uint32_t>(hops_.size());
      hops_.resize(hops_.size() + link.flows_in);
    }
    std::int64_t bytes = 0;
    for (const algorithms::Step& step : schedule_.steps()) {
      for (const Operand& sink : schedule_.sinks(step)) {
        if (sink.kind != Operand::Kind::flow || peer_of(sink) == rank) continue;
        bytes += step.count * element_bytes;
        if (host_of(peer_of(sink)) != host_of(rank)) leaving_host += step.count * element_bytes;
      }
    }
    most_bytes_ = std::max(most_bytes_, bytes);
    most_peers_ = std::max(most_peers_, peers);
    most_connections_ = std::max(most_connections_, connections);
  }

  std::uint8_t& hops(int from, int to, const Operand& flow) {
    return hops_[first_flow_[(to * size_) + from] + flow.flow];
  }

  /// Returns whether any flow of this rank's turned out to come later than was known.
  bool extend_chains(int rank) {
    bool has_grown = false;
    std::vector<int> hops_by_step;
    for (const algorithms::Step& step : schedule_.steps()) {
      int before = step.depends_on == algorithms::Step::no_step ? 0 : hops_by_step[step.depends_on];
      for (const Operand& source : schedule_.sources(step)) {
        if (source.kind == Operand::Kind::flow) before = std::max<int>(before, hops(peer_of(source), rank, source));
      }
      hops_by_step.push_back(before);
      rounds_ = std::max(rounds_, before);
      for (const Operand& sink : schedule_.sinks(step)) {
        if (sink.kind != Operand::Kind::flow) continue;
        const auto after = static_cast<std::uint8_t>(before + (peer_of(sink) == rank ? 0 : 1));
        has_grown |= std::exchange(hops(rank, peer_of(sink), sink), after) != after;
      }
    }
    return has_grown;
  }

  Job job_;
  int size_;
  native::GroupView group_;
  algorithms::PlanKey key_;
  Schedule schedule_;
  std::vector<std::uint32_t> first_flow_;  // In `hops_`, by receiver and then by sender.
  std::vector<std::uint8_t> hops_;         // The longest chain of messages that ends with each flow.

  int rounds_ = 1;  // The announcements, which are all that a flat barrier sends.
  std::int64_t most_bytes_ = 0;
  int most_peers_ = 0;
  int most_connections_ = 0;
};

}  // namespace
}  // namespace tutti

int main(int argc, char** argv) {
  using namespace tutti;
  const std::optional<int> most_ranks = argc == 2 ? parse_integer<int>(argv[1]) : std::nullopt;
  if (!most_ranks) {
    fmt::print(stderr, "Usage: scaling MOST_RANKS\n");
    return 2;
  }
  fmt::print("| Ranks | Hosts | Call | Size | Rounds | A rank sends | A host sends | Peers | TCP connections |\n");
  fmt::print("|--:|--:|---|--:|--:|--:|--:|--:|--:|\n");
  for (const Job job : jobs) {
    const int ranks = job.hosts * job.ranks_per_host;
    if (ranks > *most_ranks) break;
    for (const Workload& workload : workloads) {
      fmt::print("| {} | {} | `{}` | {} | {} |\n", ranks, job.hosts, workload.name, text_of_bytes(workload.bytes),
                 TableRow(job, workload).text());
    }
  }
}
