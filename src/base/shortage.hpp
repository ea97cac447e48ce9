#pragma once

#include <tutti/detail/retry.hpp>
#include <tutti/error.hpp>

#include <cstdint>

namespace tutti {

using detail::retry_while_out_of_memory;

/// An `exhausted` error that was made beforehand, so that copying or throwing it needs no heap.
const Error& out_of_memory() noexcept;

/// Sets aside a block of the heap, one for the whole process, unless that has been done.
void keep_memory_reserve() noexcept;
/// Frees the reserved block of the heap, so that a failure can be reported and handled. Returns whether there was one.
bool release_memory_reserve() noexcept;

/// The size that a file may have. Growing one past it raises SIGXFSZ, which ends the process.
std::uint64_t file_size_limit() noexcept;

/// Runs `body`, and turns `std::bad_alloc` into the `exhausted` error.
template <class Body>
decltype(auto) reporting_shortage(const Body& body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    throw Error(out_of_memory());
  }
}

}  // namespace tutti
