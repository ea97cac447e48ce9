#pragma once

#include <tutti/error.hpp>

#include <atomic>

namespace tutti::runtime {

/// One cause of failure, shared by every operation that it fails.
struct Failure {
  explicit Failure(Error cause) : error(std::move(cause)) {}

  Error error;
  std::atomic<bool> is_reported = false;  ///< The user has seen it, so `close` need not throw it.
};

}  // namespace tutti::runtime
