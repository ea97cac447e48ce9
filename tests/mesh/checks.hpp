#pragma once

#include <doctest/doctest.h>
#include <tutti/error.hpp>

#include <optional>
#include <random>
#include <string>
#include <utility>

namespace tutti::test {

/// Checks that `error` has this code, and `text` in its message.
inline void check_error(const std::optional<Error>& error, errc code, const std::string& text) {
  const std::string message = error ? error->what() : "no error";
  CHECK_MESSAGE((error && error->code() == code && message.find(text) != std::string::npos),
                "wanted '" << text << "' in: " << message);
}

template <class Call>
std::optional<Error> error_of(const Call& call) {
  try {
    call();
  } catch (const Error& error) {
    return error;
  }
  return std::nullopt;
}

/// Seeded choices, which are the same on every rank.
class RandomInts {
 public:
  explicit RandomInts(unsigned seed) : random_(seed) {}

  /// A number from `low` to `high`, both included.
  int between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

 private:
  std::mt19937 random_;
};

}  // namespace tutti::test

/// Checks that an expression throws `errc::invalid_argument`, with `text` in its message.
#define CHECK_REJECTED(text, ...) \
  tutti::test::check_error(tutti::test::error_of([&] { static_cast<void>(__VA_ARGS__); }), errc::invalid_argument, text)
