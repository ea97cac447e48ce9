#pragma once

#include <tutti/backend.hpp>

#include "bootstrap/bootstrap.hpp"

namespace tutti::bootstrap {

/// Tells every rank where rank 0 listens, through another library's `all_gather` and with no store. It blocks.
Rendezvous meet_through(const BlockingAllGather& all_gather, const Job& job);

}  // namespace tutti::bootstrap
