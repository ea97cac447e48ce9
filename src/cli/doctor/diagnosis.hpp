#pragma once

#include <cstdint>

#include "cli/doctor/findings.hpp"

namespace tutti::cli {

/// What each rank sends to each other one. It is long enough to be received in place.
inline constexpr std::int64_t exchanged_bytes = 64 << 10;

/// What came to a rank from one peer.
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
  /// Every rank's, in order, or only this one's if they could not be gathered.
  std::vector<RankDiagnosis> ranks;
  /// Whether an `all_reduce` on the world's backend gave the right sum.
  bool has_reduced = false;
  /// What ended the checks early.
  std::string error{};

  /// Empty if all is well.
  [[nodiscard]] std::vector<std::string> problems() const;
  /// Ranks that found the same share a line. It leaves out the problems.
  [[nodiscard]] std::string text() const;
  /// One line, since several ranks may print one.
  [[nodiscard]] std::string json() const;
};

}  // namespace tutti::cli
