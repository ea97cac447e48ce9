#include "cli/launch/cores.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <string_view>
#include <utility>

#include "transport/cpu_info.hpp"

namespace tutti::cli {
namespace {

/// The first number in one of a CPU's topology files.
int topology(int cpu, std::string_view name, int otherwise) {
  std::ifstream file(fmt::format("/sys/devices/system/cpu/cpu{}/topology/{}", cpu, name));
  int value = 0;
  return file >> value ? value : otherwise;
}

std::vector<Cpus> one_thread_each(const std::vector<Cpus>& cores) {
  std::vector<Cpus> threads;
  for (const Cpus& core : cores) {
    for (const int cpu : core) threads.push_back({cpu});
  }
  return threads;
}

}  // namespace

std::vector<Cpus> allowed_cores() {
  std::map<std::pair<int, int>, Cpus> by_place;
  for (const int cpu : transport::allowed_cpus()) {
    by_place[{topology(cpu, "physical_package_id", 0), topology(cpu, "thread_siblings_list", cpu)}].push_back(cpu);
  }
  std::vector<Cpus> cores;
  cores.reserve(by_place.size());
  for (auto& [place, threads] : by_place) cores.push_back(std::move(threads));
  return cores;
}

std::vector<Cpus> share_cores(const std::vector<Cpus>& cores, int ranks) {
  std::vector<Cpus> shares(ranks);
  const std::vector<Cpus> units = cores.size() >= shares.size() ? cores : one_thread_each(cores);
  if (units.size() < shares.size()) return shares;
  for (std::size_t i = 0; i < units.size(); ++i) {
    Cpus& share = shares[i * shares.size() / units.size()];
    share.insert(share.end(), units[i].begin(), units[i].end());
  }
  return shares;
}

void bind_to(const Cpus& cpus) noexcept {
  if (cpus.empty()) return;
  std::vector<cpu_set_t> set((std::ranges::max(cpus) / CPU_SETSIZE) + 1);
  for (const int cpu : cpus) CPU_SET(cpu % CPU_SETSIZE, &set[cpu / CPU_SETSIZE]);
  ::sched_setaffinity(0, set.size() * sizeof(cpu_set_t), set.data());
}

}  // namespace tutti::cli
