#pragma once

// fmt formatters for Tutti's values. The two 16-bit floats take the options of `float`, the rest those of a string.
// A width or precision must be written out: `{:>8}`, not `{:>{}}`.

#include <fmt/format.h>
#include <tutti/call_kind.hpp>
#include <tutti/reduction.hpp>
#include <tutti/route.hpp>
#include <tutti/tensor.hpp>

#include <string>
#include <string_view>
#include <type_traits>

namespace tutti {

/// "cpu" or "cuda:1".
TUTTI_API std::string to_string(Device device);

struct Partial;
struct Replicate;
struct Shard;
class DeviceMesh;
class DistSpec;
class Layout;
class Placement;
class Placements;

TUTTI_PRINT_IN_DOCTEST(CallKind)
TUTTI_PRINT_IN_DOCTEST(Device)
TUTTI_PRINT_IN_DOCTEST(DeviceMesh)
TUTTI_PRINT_IN_DOCTEST(DistSpec)
TUTTI_PRINT_IN_DOCTEST(Layout)
TUTTI_PRINT_IN_DOCTEST(Placement)
TUTTI_PRINT_IN_DOCTEST(Placements)
TUTTI_PRINT_IN_DOCTEST(ReduceOp)
TUTTI_PRINT_IN_DOCTEST(Transport)
TUTTI_PRINT_IN_DOCTEST_AS(Partial, Placement)
TUTTI_PRINT_IN_DOCTEST_AS(Replicate, Placement)
TUTTI_PRINT_IN_DOCTEST_AS(Shard, Placement)

namespace detail {

TUTTI_API std::string apply_options(std::string_view options, std::string_view text);
TUTTI_API std::string apply_options(std::string_view options, float number);

/// Keeps the options as text and applies them out of line. Deriving from fmt 9's own formatters would compile them
/// again in every file, and draws a false -Wstringop-overflow from g++ 12.
class Formatter {
 public:
  constexpr auto parse(fmt::format_parse_context& context) {
    const char* end = context.begin();
    while (end != context.end() && *end != '}') ++end;
    options_ = std::string_view(context.begin(), end);
    return end;
  }

  template <class Value, class Context>
  auto format(const Value& value, Context& context) const {
    auto out = context.out();
    for (const char letter : apply_options(options_, plain(value))) *out++ = letter;
    return out;
  }

 private:
  template <class Value>
  static auto plain(const Value& value) {
    if constexpr (std::is_enum_v<Value>) {
      return name_of(value);
    } else if constexpr (Element<Value>) {
      return static_cast<float>(value);
    } else {
      return to_string(value);
    }
  }

  std::string_view options_;
};

}  // namespace detail
}  // namespace tutti

template <>
struct fmt::formatter<tutti::DType> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::ReduceOp> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::Device> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::Shape> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::Tensor> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::Float16> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::BFloat16> : tutti::detail::Formatter {};
