#pragma once

// All of whichever Asio the tests are compiled for, and what their files share.

#include "support/pair.hpp"

#ifdef TUTTI_BOOST_ASIO
#include <boost/asio.hpp>
#include <boost/asio/experimental/parallel_group.hpp>
#else
#include <asio.hpp>
#include <asio/experimental/parallel_group.hpp>
#endif

#if TUTTI_ASIO_VERSION < 102400
#include <asio/experimental/as_tuple.hpp>
#include <asio/experimental/deferred.hpp>
#endif

// Without the headers that were meant, the compiler would quietly use the system's.
#ifdef EXPECTED_ASIO_MINOR
static_assert(TUTTI_ASIO_VERSION / 100 % 1000 == EXPECTED_ASIO_MINOR, "this is not the Asio that was meant");
#endif

namespace tutti::test {

#if TUTTI_ASIO_VERSION < 102400
namespace tokens = asio::experimental;
#else
namespace tokens = asio;
#endif

inline const std::error_code cancelled = make_error_code(asio::error::operation_aborted);

/// What a handler was given, and how often.
struct Outcome {
  auto handler() {
    return [this](const std::exception_ptr& error, const Tensor& result = {}) {
      ++calls;
      code = code_of(error);
      tensor = result;
      thread = std::this_thread::get_id();
    };
  }

  int calls = 0;
  std::error_code code;
  Tensor tensor;
  std::thread::id thread;
};

}  // namespace tutti::test
