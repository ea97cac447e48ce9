#include "transport/cpu_info.hpp"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <map>
#include <span>

#include "bootstrap/system_file.hpp"
#include "transport/core_cache.hpp"

namespace tutti::transport {
namespace {

/// Where the search for the size of a CPU set ends, well beyond the 8,192 that Linux can be built for.
constexpr std::size_t max_cpus = 1 << 20;
constexpr int cpus_per_word = 64;

using Cores = std::vector<std::uint64_t>;
/// The ranks of one machine, by the cores that they may use.
using RanksByCores = std::map<Cores, std::vector<int>>;

bool have_common_core(const Cores& first, const Cores& second) noexcept {
  for (std::size_t word = 0; word < std::min(first.size(), second.size()); ++word) {
    if ((first[word] & second[word]) != 0) return true;
  }
  return false;
}

bool are_outnumbered(const Cores& mine, const RanksByCores& machine) {
  Cores pool;
  std::size_t rivals = 0;
  for (const auto& [theirs, ranks] : machine) {
    if (!have_common_core(mine, theirs)) continue;
    rivals += ranks.size();
    pool.resize(std::max(pool.size(), theirs.size()));
    std::ranges::transform(theirs, pool, pool.begin(), std::bit_or());
  }
  std::size_t cores = 0;
  for (const std::uint64_t word : pool) cores += std::popcount(word);
  return rivals > cores;
}

}  // namespace

std::vector<int> allowed_cpus() {
  // The kernel refuses a set that has no room for every CPU that the machine could have.
  std::vector<cpu_set_t> set(1);
  while (::sched_getaffinity(0, std::span(set).size_bytes(), set.data()) != 0) {
    if (errno != EINVAL || set.size() * CPU_SETSIZE >= max_cpus) return {};
    set.resize(set.size() * 2);
  }
  std::vector<int> cpus;
  for (int cpu = 0; cpu < std::ssize(set) * CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu % CPU_SETSIZE, &set[cpu / CPU_SETSIZE])) cpus.push_back(cpu);
  }
  return cpus;
}

CpuInfo CpuInfo::read(ByteReader& reader) {
  return {.machine = std::string(reader.text()),
          .cores = reader.values<std::uint64_t>(),
          .cache_bytes = reader.value<std::size_t>()};
}

void CpuInfo::write(ByteWriter& writer) const { writer.text(machine).values(cores).value(cache_bytes); }

CpuInfo own_cpu_info() {
  const std::vector<int> cpus = allowed_cpus();
  Cores cores(cpus.empty() ? 0 : (cpus.back() / cpus_per_word) + 1);
  for (const int cpu : cpus) cores[cpu / cpus_per_word] |= std::uint64_t{1} << (cpu % cpus_per_word);
  return {.machine = bootstrap::boot_id(),
          .cores = std::move(cores),
          .cache_bytes = cpus.empty() ? usual_core_cache_bytes : core_cache_bytes(cpus.front())};
}

std::vector<bool> find_oversubscribed(const std::vector<CpuInfo>& ranks) {
  std::map<std::string_view, RanksByCores> machines;
  for (int rank = 0; rank < std::ssize(ranks); ++rank) machines[ranks[rank].machine][ranks[rank].cores].push_back(rank);
  std::vector<bool> verdicts(ranks.size());
  for (const auto& [name, machine] : machines) {
    for (const auto& [cores, sharers] : machine) {
      const bool verdict = are_outnumbered(cores, machine);
      for (const int rank : sharers) verdicts[rank] = verdict;
    }
  }
  return verdicts;
}

}  // namespace tutti::transport
