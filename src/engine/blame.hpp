#pragma once

#include "engine/operation.hpp"

/// Errors that say which rank is at fault. `rank` is this one.
namespace tutti::engine {

/// The exception that is being handled, as this rank's fault.
Error current_error(int rank);

/// Whom an overdue operation is waiting for.
Error timeout_error(const Operation& operation, int rank);

}  // namespace tutti::engine
