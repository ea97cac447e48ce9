#pragma once

// What makes the compiler tell a user how to mend a mistake.

#include <cstddef>

/// Marks a type or a function whose result should be awaited. It warns only in a program that has asked for that.
#ifdef TUTTI_WARN_UNAWAITED
#define TUTTI_MUST_AWAIT \
  [[nodiscard("co_await it, keep it to await later, or cast it to void to let it run unawaited")]]
#else
#define TUTTI_MUST_AWAIT
#endif

/// Deletes a function, with a `reason` that the compiler prints if it can. Clang has taken one in C++20 since 19.
#if defined(__clang__) && __clang_major__ >= 19 && defined(__cpp_deleted_function)
#define TUTTI_DELETE(reason)       \
  _Pragma("clang diagnostic push") \
      _Pragma("clang diagnostic ignored \"-Wc++26-extensions\"") delete (reason)_Pragma("clang diagnostic pop")
#else
#define TUTTI_DELETE(reason) delete
#endif

namespace tutti::detail {

/// Text as a template argument of a deleted function, which g++ prints in the first line of its error. A
/// `static_assert` in a body would make a requires-expression take the call for valid.
template <std::size_t size>
struct Remedy {
  consteval Remedy(const char (&literal)[size]) {
    for (std::size_t i = 0; i < size; ++i) text[i] = literal[i];
  }

  char text[size]{};  // NOLINT(modernize-avoid-c-arrays): only an array is printed as text.
};

}  // namespace tutti::detail
