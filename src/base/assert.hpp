#pragma once

#include <source_location>

namespace tutti {

/// Whether `TUTTI_ASSERT` evaluates its condition. Sanitizer builds start with it set, and the simulator sets it. It
/// is a variable so that the simulator can run the very objects that are installed. Set it before any thread starts.
[[gnu::visibility("hidden")]] extern bool assertions_are_on;

/// Prints the condition and its place, and ends the process.
[[noreturn, gnu::cold]] void fail_assertion(const char* condition,
                                            std::source_location place = std::source_location::current()) noexcept;

}  // namespace tutti

/// States an invariant that only a bug in Tutti can break. What a caller or a peer can get wrong is an `Error`.
#define TUTTI_ASSERT(condition) \
  (!__builtin_expect(::tutti::assertions_are_on, false) || (condition) ? void() : ::tutti::fail_assertion(#condition))
