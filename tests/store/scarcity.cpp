#include "store/scarcity.hpp"

#include <fcntl.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace {

std::atomic<int> allocations_left = -1;  // Negative if none is to fail.

}  // namespace

void* operator new(std::size_t bytes) {
  const bool must_fail = allocations_left >= 0 && allocations_left-- == 0;
  void* memory = must_fail ? nullptr : std::malloc(bytes == 0 ? 1 : bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

// A sanitizer's own would not pair with `free`.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace tutti::test {

FailedAllocation::FailedAllocation(int skipped) noexcept { allocations_left = skipped; }
FailedAllocation::~FailedAllocation() { allocations_left = -1; }
bool FailedAllocation::has_happened() noexcept { return allocations_left < 0; }

FewDescriptors::FewDescriptors(int spare) noexcept {
  ::getrlimit(RLIMIT_NOFILE, &before_);
  int end = 0;
  while (::fcntl(end, F_GETFD) >= 0 || spare-- > 0) ++end;
  const rlimit lowered{.rlim_cur = static_cast<rlim_t>(end), .rlim_max = before_.rlim_max};
  ::setrlimit(RLIMIT_NOFILE, &lowered);
}

FewDescriptors::~FewDescriptors() { ::setrlimit(RLIMIT_NOFILE, &before_); }

}  // namespace tutti::test
