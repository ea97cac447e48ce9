#pragma once

#include <tutti/group.hpp>
#include <tutti/loop_ref.hpp>

#include "bootstrap/job.hpp"
#include "group/core.hpp"

namespace tutti::detail {

/// `init`, with what only the test kit and `TimeEstimator` can choose.
Async<Group> start_world(LoopRef loop, const InitOptions& options, bootstrap::RankSource rank_source,
                         CallObserver observer = nullptr);

}  // namespace tutti::detail
