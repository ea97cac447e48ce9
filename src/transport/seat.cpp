#include "transport/seat.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <tuple>

#include "base/descriptor.hpp"
#include "transport/core_cache.hpp"

namespace tutti::transport {

Seat own_seat() {
  Seat seat{};
  ::sched_getaffinity(0, sizeof seat.cores, &seat.cores);
  int first = 0;
  while (first < CPU_SETSIZE && !CPU_ISSET(first, &seat.cores)) ++first;
  seat.cache_bytes = core_cache_bytes(first);
  const Descriptor boot_id(::open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  if (boot_id) std::ignore = ::read(boot_id.get(), seat.machine.data(), seat.machine.size());
  return seat;
}

bool outnumber_their_cores(const Seat& mine, const std::vector<Seat>& ranks) noexcept {
  cpu_set_t pool = mine.cores;
  int rivals = 0;
  for (const Seat& theirs : ranks) {
    if (theirs.machine != mine.machine) continue;
    cpu_set_t common;
    CPU_AND(&common, &mine.cores, &theirs.cores);
    if (CPU_COUNT(&common) == 0) continue;
    ++rivals;
    CPU_OR(&pool, &pool, &theirs.cores);
  }
  return rivals > CPU_COUNT(&pool);
}

}  // namespace tutti::transport
