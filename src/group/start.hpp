#pragma once

#include <tutti/group.hpp>

#include "bootstrap/job.hpp"

namespace tutti::detail {

/// `init`, for the test kit too.
Async<Group> start_world(const asio::any_io_executor& executor, const InitOptions& options,
                         bootstrap::RankSource rank_source);

}  // namespace tutti::detail
