// Stands in for the C library's calls on an eventfd, so that the production `Doorbell` rings without a system call.
#include "simulator/doorbells.hpp"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <utility>
#include <vector>

namespace tutti::simulator {
namespace {

std::vector<eventfd_t> counts_by_descriptor;

}  // namespace

bool is_rung(int fd) noexcept { return counts_by_descriptor[fd] > 0; }

}  // namespace tutti::simulator

using tutti::simulator::counts_by_descriptor;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the library's names are reserved.
extern "C" int eventfd(unsigned count, int flags) noexcept {
  const auto fd = static_cast<int>(::syscall(SYS_eventfd2, count, flags));
  if (fd >= std::ssize(counts_by_descriptor)) counts_by_descriptor.resize(fd + 1);
  if (fd >= 0) counts_by_descriptor[fd] = count;
  return fd;
}

extern "C" int eventfd_write(int fd, eventfd_t count) {
  counts_by_descriptor[fd] += count;
  return 0;
}

extern "C" int eventfd_read(int fd, eventfd_t* count) {
  *count = std::exchange(counts_by_descriptor[fd], 0);
  if (*count > 0) return 0;
  errno = EAGAIN;
  return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
