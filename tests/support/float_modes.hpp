#pragma once

// The floating-point modes in which a caller may be.

#include <cfenv>
#include <cstdint>
#include <utility>
#include <vector>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace tutti::test {

struct FloatMode {
  const char* name;
  int rounding = FE_TONEAREST;
  bool flushes = false;  ///< Subnormal results and operands count as zero.
  int traps = 0;         ///< Most Arm processors ignore these.
};

inline const std::vector<FloatMode> float_modes{
    {.name = "the default"},
    {.name = "flush to zero", .flushes = true},
    {.name = "round up", .rounding = FE_UPWARD},
    {.name = "round down", .rounding = FE_DOWNWARD},
    {.name = "round toward zero, and flush", .rounding = FE_TOWARDZERO, .flushes = true},
    {.name = "trap everything", .traps = FE_ALL_EXCEPT}};

/// Puts this thread in a mode, with no exception flag set, while it lives.
class InFloatMode {
 public:
  explicit InFloatMode(const FloatMode& mode) noexcept {
    std::fegetenv(&before_);
    std::feclearexcept(FE_ALL_EXCEPT);
    std::fesetround(mode.rounding);
    ::feenableexcept(mode.traps);
    if (mode.flushes) flush_subnormals();
    entered_ = registers();
  }
  InFloatMode(const InFloatMode&) = delete;
  InFloatMode& operator=(const InFloatMode&) = delete;
  ~InFloatMode() { std::fesetenv(&before_); }

  /// Whether the mode and the exception flags are as they were set.
  [[nodiscard]] bool is_unchanged() const noexcept { return registers() == entered_; }

 private:
  using Registers = std::pair<std::uint64_t, int>;

#if defined(__x86_64__)
  static std::uint64_t control() noexcept { return _mm_getcsr(); }
  static void flush_subnormals() noexcept { _mm_setcsr(_mm_getcsr() | 0x8040U); }
#elif defined(__aarch64__)
  static std::uint64_t control() noexcept {
    std::uint64_t fpcr = 0;
    asm volatile("mrs %0, fpcr" : "=r"(fpcr));
    return fpcr;
  }
  static void flush_subnormals() noexcept { asm volatile("msr fpcr, %0" : : "r"(control() | (1U << 24U))); }
#else
  static std::uint64_t control() noexcept { return std::fegetround(); }
  static void flush_subnormals() noexcept {}  // There is no portable way.
#endif

  static Registers registers() noexcept { return {control(), std::fetestexcept(FE_ALL_EXCEPT)}; }

  std::fenv_t before_{};
  Registers entered_;
};

}  // namespace tutti::test
