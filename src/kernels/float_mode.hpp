#pragma once

#include <cfenv>
#include <cstdint>

namespace tutti::kernels {

/// While it lives, this thread computes as IEEE 754 does by default: it rounds to nearest even, keeps subnormals and
/// traps nothing. Afterwards the thread's mode and its exception flags are as they were.
///
/// The compiler keeps calls, loads and stores within its scope, but not arithmetic that stays in registers.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

#if defined(__x86_64__)
  DefaultFloatMode() noexcept {
    asm volatile("stmxcsr %0" : "=m"(mxcsr_) : : "memory");
    if ((mxcsr_ & ~exception_flags) != all_traps_masked) [[unlikely]] {
      load(all_traps_masked);
    }
  }

  // A write that changes nothing costs less than a second read would.
  ~DefaultFloatMode() { load(mxcsr_); }

 private:
  static constexpr std::uint32_t exception_flags = 0x3F;
  static constexpr std::uint32_t all_traps_masked = 0x1F80;

  static void load(std::uint32_t mxcsr) noexcept { asm volatile("ldmxcsr %0" : : "m"(mxcsr) : "memory"); }

  std::uint32_t mxcsr_ = 0;
#elif defined(__aarch64__)
  DefaultFloatMode() noexcept {
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control_), "=r"(status_) : : "memory");
    if (control_ != 0) [[unlikely]] {
      asm volatile("msr fpcr, xzr" : : : "memory");
    }
  }

  ~DefaultFloatMode() {
    asm volatile("msr fpsr, %0" : : "r"(status_) : "memory");
    if (control_ != 0) asm volatile("msr fpcr, %0" : : "r"(control_) : "memory");
  }

 private:
  std::uint64_t control_ = 0;
  std::uint64_t status_ = 0;
#else
  DefaultFloatMode() noexcept {
    std::fegetenv(&before_);
    std::fesetenv(FE_DFL_ENV);
  }

  ~DefaultFloatMode() { std::fesetenv(&before_); }

 private:
  std::fenv_t before_{};
#endif
};

}  // namespace tutti::kernels
