#pragma once

#include <tutti/error.hpp>

#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace tutti {

inline errc code_of(const Error& error) noexcept { return static_cast<errc>(error.code().value()); }

/// `cause` as "context: message", with the same code. It blames `ranks`, since the cause's may be another group's.
inline Error in_context(std::string_view context, const Error& cause, std::vector<int> ranks = {}) {
  return {code_of(cause), std::string(context) + ": " + cause.message(), std::move(ranks)};
}

/// The exception that is being handled. An `Error` stays as it is, a want of memory is `exhausted`, and anything else
/// is `aborted`.
Error caught_error() noexcept;

}  // namespace tutti
