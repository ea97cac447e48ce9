#pragma once

#include <cstdint>

#include "cli/doctor/findings.hpp"

namespace tutti::cli {

/// How much each rank sends to each other one: enough to be received in place.
inline constexpr std::int64_t exchanged_bytes = 64 << 10;

/// The result of one rank's check of what one peer sent it.
struct PeerCheck {
  int peer;
  Transport transport;
  std::int64_t wrong_bytes;
};

struct RankDiagnosis {
  int rank = 0;
  std::vector<Finding> findings{};
  std::vector<PeerCheck> peer_checks{};
};

/// What `tutti doctor` prints.
struct Diagnosis {
  /// Every rank's diagnosis in order, or only this rank's if they could not be gathered.
  std::vector<RankDiagnosis> ranks;
  /// Whether an `all_reduce` on the world's backend gave the right sum.
  bool has_reduced = false;
  /// What ended the checks early.
  std::string error{};

  /// What is wrong, a line for each problem. Empty if all is well.
  [[nodiscard]] std::vector<std::string> problems() const;
  /// The findings for people, without the problems. Ranks that found the same share a line.
  [[nodiscard]] std::string text() const;
  /// The report as JSON, on one line since several ranks may print one.
  [[nodiscard]] std::string json() const;
};

}  // namespace tutti::cli
