#pragma once

#include <fcntl.h>
#include <sys/resource.h>

#include "shortage/injector.hpp"

namespace tutti::test {

/// While it lives, one allocation of this process fails: the one after `skipped` others, on whichever thread.
class FailedAllocation {
 public:
  explicit FailedAllocation(int skipped) { refuse(Resource::memory, skipped, {}); }
  FailedAllocation(const FailedAllocation&) = delete;
  FailedAllocation& operator=(const FailedAllocation&) = delete;
  ~FailedAllocation() { stop_refusing(); }
};

/// While it lives, this process has room for only so many more descriptors. Unlike `refuse`, it binds shared libraries.
class FewDescriptors {
 public:
  explicit FewDescriptors(int spare) noexcept {
    ::getrlimit(RLIMIT_NOFILE, &before_);
    int end = 0;
    while (::fcntl(end, F_GETFD) >= 0 || spare-- > 0) ++end;
    const rlimit lowered{.rlim_cur = static_cast<rlim_t>(end), .rlim_max = before_.rlim_max};
    ::setrlimit(RLIMIT_NOFILE, &lowered);
  }
  FewDescriptors(const FewDescriptors&) = delete;
  FewDescriptors& operator=(const FewDescriptors&) = delete;
  ~FewDescriptors() { ::setrlimit(RLIMIT_NOFILE, &before_); }

 private:
  rlimit before_{};
};

}  // namespace tutti::test
