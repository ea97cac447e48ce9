#pragma once

#include <fmt/format.h>
#include <tutti/error.hpp>

#include <utility>

namespace tutti {

/// Throws an `Error` that blames no rank.
template <class... Args>
[[noreturn, gnu::cold, gnu::noinline]] void raise(errc code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

/// Throws `errc::invalid_argument`. The message should name the argument and its value.
template <class... Args>
[[noreturn]] void reject(fmt::format_string<Args...> format, Args&&... args) {
  raise(errc::invalid_argument, format, std::forward<Args>(args)...);
}

}  // namespace tutti
