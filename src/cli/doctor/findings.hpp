#pragma once

#include <tutti/route.hpp>

#include <span>
#include <string>
#include <vector>

namespace tutti::cli {

/// One thing that a rank has detected or chosen.
struct Finding {
  std::string topic;  ///< A key of the JSON report, so it must not change.
  std::string value;
  std::string reason{};

  bool operator==(const Finding&) const = default;
};

/// What this process can tell without the other ranks. It leaves out what a bad setting hides, which `init` reports.
std::vector<Finding> survey_process();

/// What came of start-up. `routes` has this rank's to each rank of its world.
std::vector<Finding> survey_world(int rank, std::span<const Route> routes, const std::string& backend);

}  // namespace tutti::cli
