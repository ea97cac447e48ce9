#pragma once

#include <tutti/group.hpp>

#include "async/time_source.hpp"
#include "simulator/cluster.hpp"

namespace tutti::simulator {

/// A production world for one rank of `cluster`, connected with no start-up.
Group open_world(Cluster& cluster, int rank, const std::shared_ptr<detail::Loop>& loop, runtime::SimulatedTime& time);

}  // namespace tutti::simulator
