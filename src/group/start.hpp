#pragma once

#include <tutti/group.hpp>

#include "rendezvous/job.hpp"

namespace tutti::detail {

/// `init`, for the test kit too.
Async<Group> start_world(const asio::any_io_executor& executor, const InitOptions& options, rendezvous::Placer placer);

}  // namespace tutti::detail
