#pragma once

#include "algorithms/plan_key.hpp"
#include "algorithms/schedule.hpp"

namespace tutti::algorithms {

/// Replaces `schedule` with this rank's part in the call that `key` describes.
void plan(const PlanKey& key, const Shares& shares, Schedule& schedule);

}  // namespace tutti::algorithms
