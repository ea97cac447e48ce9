#pragma once

#include "cli/trace/dump.hpp"

namespace tutti::cli::trace {

/// The ranks that made one form of a call, and the first one's record of it.
struct CallVariant {
  std::vector<int> ranks;
  const Call* call;
};

/// Where a group first went wrong. It points into the `TraceSet`.
struct Finding {
  enum class Kind : std::uint8_t {
    mismatch,    ///< The ranks' calls differ.
    absent,      ///< Some ranks never entered the call.
    no_dump,     ///< Every rank that left a dump entered the call.
    failed,      ///< Only the recorded error tells what happened.
    unfinished,  ///< The call did not finish, and nothing tells why.
    unanswered,  ///< A send or a receive has no counterpart.
  };

  Kind kind = Kind::unfinished;
  const GroupRecord* group = nullptr;
  std::vector<int> culprits;
  /// The forms of the call, the commonest first. Empty if the group failed with no call under way.
  std::vector<CallVariant> variants;
  std::vector<int> absent;
  std::vector<int> without_dump;
  const GroupError* error = nullptr;
  std::int64_t time_us = 0;
};

/// The findings in `traces`, earliest first, and at most one for each group and key.
std::vector<Finding> diagnose(const TraceSet& traces);

}  // namespace tutti::cli::trace
