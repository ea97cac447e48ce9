// For test programs that are ranks of a job, and so have no test framework.
#pragma once

#include <fmt/format.h>

#include <cstdio>
#include <stdexcept>
#include <string_view>

namespace tutti::test {

inline void expect(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(fmt::format("expected {}", what));
}

/// Prints a line at once.
inline void report(std::string_view line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

}  // namespace tutti::test
