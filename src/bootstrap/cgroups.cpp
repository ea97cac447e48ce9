#include "bootstrap/cgroups.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <fstream>
#include <sstream>
#include <string>

#include "base/path.hpp"

namespace tutti::bootstrap {

std::optional<std::uint64_t> Cgroup::number_in(const char* file) const {
  std::int64_t number = 0;
  if (std::ifstream(path_in(folder, file)) >> number && number >= 0) return number;
  return std::nullopt;
}

std::vector<Cgroup> own_cgroups(std::string_view controller) {
  std::vector<Cgroup> groups;
  std::ifstream memberships("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(memberships, id, ':') &&
                                          std::getline(memberships, controllers, ':') &&
                                          std::getline(memberships, path);) {
    Cgroup group{.folder = "/sys/fs/cgroup", .version = controllers.empty() ? 2 : 1};
    if (group.version == 1) {
      if (fmt::format(",{},", controllers).find(fmt::format(",{},", controller)) == std::string::npos) continue;
      group.folder = path_in(group.folder, controller);
    }
    std::istringstream levels(path);
    for (std::string level; std::getline(levels, level, '/');) {
      group.folder = path_in(group.folder, level);
      groups.push_back(group);
    }
  }
  return groups;
}

bool has_cpu_quota() {
  return std::ranges::any_of(own_cgroups("cpu"), [](const Cgroup& group) {
    return group.number_in(group.version == 2 ? "cpu.max" : "cpu.cfs_quota_us").has_value();
  });
}

}  // namespace tutti::bootstrap
