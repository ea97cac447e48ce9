#include "transport/shm/memory_limit.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace tutti::transport::shm {
namespace {

/// Where one version of control groups keeps a group's limit, and its names for the memory that cannot be dropped.
struct Hierarchy {
  const char* root;
  const char* limit;
  const char* anonymous;
  const char* shared;
};
constexpr Hierarchy version_1{"/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss", "total_shmem"};
constexpr Hierarchy version_2{"/sys/fs/cgroup", "memory.max", "anon", "shmem"};

struct sysinfo host_info() noexcept {
  struct sysinfo info{};
  ::sysinfo(&info);
  return info;
}

/// The number that `file` holds. Empty if the file is missing, or says "max".
std::optional<std::uint64_t> number_in(const std::filesystem::path& file) {
  std::uint64_t number = 0;
  return std::ifstream(file) >> number ? std::optional(number) : std::nullopt;
}

std::optional<std::uint64_t> room_in(const std::filesystem::path& group, const Hierarchy& hierarchy) {
  const std::optional<std::uint64_t> limit = number_in(group / hierarchy.limit);
  if (!limit) return std::nullopt;
  std::uint64_t used = 0;
  std::ifstream statistics(group / "memory.stat");
  std::string name;
  for (std::uint64_t bytes = 0; statistics >> name >> bytes;) {
    if (name == hierarchy.anonymous || name == hierarchy.shared) used += bytes;
  }
  const struct sysinfo host = host_info();
  const std::uint64_t swap = std::uint64_t{host.freeswap} * host.mem_unit;
  return *limit - std::min(*limit, used) + std::min(swap, number_in(group / "memory.swap.max").value_or(swap));
}

}  // namespace

std::uint64_t host_memory_bytes() noexcept {
  const struct sysinfo host = host_info();
  return (std::uint64_t{host.totalram} + host.totalswap) * host.mem_unit;
}

/// A limit may be set at any level, and a container may see its own group as the root whatever its path is said to be.
std::optional<std::uint64_t> container_room_bytes() {
  std::optional<std::uint64_t> least;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    if (!controllers.empty() && controllers != "memory") continue;
    const Hierarchy& hierarchy = controllers.empty() ? version_2 : version_1;
    std::filesystem::path group = hierarchy.root;
    for (const std::filesystem::path& level : std::filesystem::path(path)) {
      group /= level.relative_path();
      if (const auto room = room_in(group, hierarchy)) least = std::min(*room, least.value_or(*room));
    }
  }
  return least;
}

}  // namespace tutti::transport::shm
