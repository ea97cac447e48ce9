#pragma once

#include <sys/resource.h>

namespace tutti::test {

/// While it lives, one `operator new` of this process fails: the one after `skipped` others, on whichever thread.
class FailedAllocation {
 public:
  explicit FailedAllocation(int skipped) noexcept;
  FailedAllocation(const FailedAllocation&) = delete;
  FailedAllocation& operator=(const FailedAllocation&) = delete;
  ~FailedAllocation();

  [[nodiscard]] static bool has_happened() noexcept;
};

/// While it lives, this process has room for only so many more descriptors.
class FewDescriptors {
 public:
  explicit FewDescriptors(int spare) noexcept;
  FewDescriptors(const FewDescriptors&) = delete;
  FewDescriptors& operator=(const FewDescriptors&) = delete;
  ~FewDescriptors();

 private:
  rlimit before_{};
};

}  // namespace tutti::test
