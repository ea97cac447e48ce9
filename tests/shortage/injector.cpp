// The linker sends the library's calls of `f` to `__wrap_f`. meson.build lists them.
#include "shortage/injector.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>

namespace tutti::test {
namespace {

using Clock = std::chrono::steady_clock;

std::atomic<bool> is_armed = false;
Resource scarce = Resource::memory;
std::chrono::milliseconds shortage_length;
std::atomic<long> requests_left = 0;
std::atomic<Clock::time_point> shortage_ends;
thread_local int exemptions = 0;

bool is_refused(Resource resource) {
  if (!is_armed || resource != scarce || exemptions > 0) return false;
  const long left = requests_left--;
  if (left == 0) shortage_ends = Clock::now() + shortage_length;
  if (left > 0 || (left < 0 && Clock::now() >= shortage_ends.load())) return false;
  errno = resource == Resource::memory ? ENOMEM : EMFILE;
  return true;
}

}  // namespace

void refuse(Resource resource, long first, std::chrono::milliseconds duration) {
  scarce = resource;
  shortage_length = duration;
  requests_left = first;
  is_armed = true;
}

bool stop_refusing() { return is_armed.exchange(false) && requests_left < 0; }

Exempt::Exempt() noexcept { ++exemptions; }
Exempt::~Exempt() { --exemptions; }

}  // namespace tutti::test

using tutti::test::is_refused;
using tutti::test::Resource;

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses): the linker's
// names.
#define REFUSABLE(resource, Result, name, parameters, arguments, refusal)      \
  extern "C" Result __real_##name parameters;                                  \
  extern "C" Result __wrap_##name parameters {                                 \
    return is_refused(Resource::resource) ? refusal : __real_##name arguments; \
  }

REFUSABLE(memory, void*, aligned_alloc, (std::size_t alignment, std::size_t bytes), (alignment, bytes), nullptr)
REFUSABLE(memory, void*, mmap64, (void* at, std::size_t bytes, int access, int flags, int fd, off_t offset),
          (at, bytes, access, flags, fd, offset), MAP_FAILED)
REFUSABLE(descriptors, int, socket, (int family, int type, int protocol), (family, type, protocol), -1)
REFUSABLE(descriptors, int, socketpair, (int family, int type, int protocol, int* ends), (family, type, protocol, ends),
          -1)
REFUSABLE(descriptors, int, accept4, (int fd, sockaddr* from, socklen_t* size, int flags), (fd, from, size, flags), -1)
REFUSABLE(descriptors, int, eventfd, (unsigned count, int flags), (count, flags), -1)
REFUSABLE(descriptors, int, epoll_create1, (int flags), (flags), -1)
REFUSABLE(descriptors, int, memfd_create, (const char* name, unsigned flags), (name, flags), -1)
REFUSABLE(descriptors, int, open64, (const char* path, int flags, int mode), (path, flags, mode), -1)

extern "C" int __real_fcntl64(int fd, int command, void* argument);
extern "C" int __wrap_fcntl64(int fd, int command, void* argument) {
  return command == F_DUPFD_CLOEXEC && is_refused(Resource::descriptors) ? -1 : __real_fcntl64(fd, command, argument);
}
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage, bugprone-macro-parentheses)

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return is_refused(Resource::memory) ? nullptr : std::malloc(bytes);
}

void* operator new(std::size_t bytes) {
  void* memory = operator new(bytes, std::nothrow);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<std::size_t>(alignment);
  void* memory = __wrap_aligned_alloc(unit, (bytes + unit - 1) / unit * unit);
  return memory != nullptr ? memory : throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
