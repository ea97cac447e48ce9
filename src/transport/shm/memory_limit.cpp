#include "transport/shm/memory_limit.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <string>

#include "base/path.hpp"
#include "bootstrap/cgroups.hpp"

namespace tutti::transport::shm {
namespace {

/// One version's names for a group's limit, and for the memory that cannot be dropped.
struct MemoryNames {
  const char* limit;
  const char* anonymous;
  const char* shared;
};
constexpr MemoryNames version_1{"memory.limit_in_bytes", "total_rss", "total_shmem"};
constexpr MemoryNames version_2{"memory.max", "anon", "shmem"};

struct sysinfo host_info() noexcept {
  struct sysinfo info{};
  ::sysinfo(&info);
  return info;
}

std::optional<std::uint64_t> room_in(const bootstrap::Cgroup& group) {
  const MemoryNames& names = group.version == 2 ? version_2 : version_1;
  const std::optional<std::uint64_t> limit = group.number_in(names.limit);
  if (!limit) return std::nullopt;
  std::uint64_t used = 0;
  std::ifstream statistics(path_in(group.folder, "memory.stat"));
  std::string name;
  for (std::uint64_t bytes = 0; statistics >> name >> bytes;) {
    if (name == names.anonymous || name == names.shared) used += bytes;
  }
  const struct sysinfo host = host_info();
  const std::uint64_t swap = std::uint64_t{host.freeswap} * host.mem_unit;
  return *limit - std::min(*limit, used) + std::min(swap, group.number_in("memory.swap.max").value_or(swap));
}

}  // namespace

std::uint64_t host_memory_bytes() noexcept {
  const struct sysinfo host = host_info();
  return (std::uint64_t{host.totalram} + host.totalswap) * host.mem_unit;
}

std::optional<std::uint64_t> container_room_bytes() {
  std::optional<std::uint64_t> least;
  for (const bootstrap::Cgroup& group : bootstrap::own_cgroups("memory")) {
    if (const auto room = room_in(group)) least = std::min(*room, least.value_or(*room));
  }
  return least;
}

}  // namespace tutti::transport::shm
