#pragma once

#include <doctest/doctest.h>
#include <fmt/format.h>
#include <tutti/error.hpp>

#include <array>
#include <functional>
#include <optional>

namespace tutti::test {

/// How something ended, as in "mismatch {0, 2}: the ranks disagree...", or "success".
inline std::string outcome_of(const std::optional<Error>& error) {
  if (!error) return "success";
  constexpr std::array names{"invalid_argument", "unsupported", "mismatch", "timeout",
                             "peer_lost",        "aborted",     "exhausted"};
  std::string ranks;
  for (const int rank : error->ranks()) ranks += (ranks.empty() ? "" : ", ") + std::to_string(rank);
  return fmt::format("{} {{{}}}: {}", names.at(error->code().value() - 1), ranks, error->message());
}

inline std::string outcome_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const Error& error) {
    return outcome_of(error);
  }
  return outcome_of(std::nullopt);
}

/// Whether `text` starts with `start` and has the other parts somewhere.
inline bool says(std::string_view text, std::string_view start, std::string_view part = {},
                 std::string_view other = {}) {
  return text.starts_with(start) && text.find(part) != std::string_view::npos &&
         text.find(other) != std::string_view::npos;
}

}  // namespace tutti::test

// NOLINTBEGIN(performance-unnecessary-copy-initialization): the outcome is usually a temporary.
/// Checks an outcome against the arguments of `says`. It may hold a `co_await`.
#define CHECK_SAYS(outcome, ...)                               \
  do {                                                         \
    const std::string said = (outcome);                        \
    CHECK_MESSAGE(tutti::test::says(said, __VA_ARGS__), said); \
  } while (false)
// NOLINTEND(performance-unnecessary-copy-initialization)

/// Checks that an expression throws an `Error` with this code, and with `text` in its message.
#define CHECK_REFUSED(code, text, ...) \
  CHECK_SAYS(tutti::test::outcome_of([&] { static_cast<void>(__VA_ARGS__); }), #code, text)
