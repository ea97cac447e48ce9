#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tutti::bootstrap {

/// The folder of a control group whose limits apply to this process. It may not exist.
struct Cgroup {
  /// The number that one of its files starts with. Empty if the file is missing, or says "max" or -1.
  [[nodiscard]] std::optional<std::uint64_t> number_in(const char* file) const;

  std::string folder;
  int version;
};

/// This process's groups for a controller, such as "memory", and those above them. A limit may be set at any level,
/// and a container may see its own group as the root whatever its path is said to be.
std::vector<Cgroup> own_cgroups(std::string_view controller);

/// Whether a control group limits this process's CPU time.
bool has_cpu_quota();

}  // namespace tutti::bootstrap
