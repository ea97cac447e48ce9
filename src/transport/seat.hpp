#pragma once

#include <sched.h>

#include <array>
#include <vector>

namespace tutti::transport {

/// The cores on which a rank may run. Containers of one machine share them, though not their memory.
struct Seat {
  std::array<char, 40> machine;  ///< The kernel's boot id.
  cpu_set_t cores;
  std::size_t cache_bytes;  ///< The second-level cache of the first of them.
};

Seat own_seat();

/// Whether the ranks that share a core with `mine`, itself among them, outnumber the cores that they have between them.
bool outnumber_their_cores(const Seat& mine, const std::vector<Seat>& ranks) noexcept;

}  // namespace tutti::transport
