// A program that has its own codecs and printers for types that Tutti also serves. Its own are used.
#include <tutti/group.hpp>

#include <doctest/doctest.h>

#include <ostream>

namespace {

/// Writes only `mark`, which shows whose codec ran.
template <class T, char mark>
struct MarkCodec {
  static void encode(const T& /*value*/, tutti::ObjectWriter& out) { out.write(mark); }
};

template <class T>
concept MapLike = requires { typename T::mapped_type; };

template <class T>
concept HasOwnText = std::same_as<T, tutti::Device>;

}  // namespace

template <class First, class Second>
struct tutti::Codec<std::pair<First, Second>> : MarkCodec<std::pair<First, Second>, 'p'> {};
template <class... Members>
struct tutti::Codec<std::tuple<Members...>> : MarkCodec<std::tuple<Members...>, 't'> {};
template <>
struct tutti::Codec<std::optional<std::string>> : MarkCodec<std::optional<std::string>, 'o'> {};
template <MapLike Map>
struct tutti::Codec<Map> : MarkCodec<Map, 'm'> {};

namespace tutti {

static std::ostream& operator<<(std::ostream& out, const Shape& /*shape*/) { return out << "own operator"; }
// NOLINTNEXTLINE(readability-identifier-naming): doctest's name.
static doctest::String toString(DType /*dtype*/) { return "own function"; }

}  // namespace tutti

template <>
struct doctest::StringMaker<tutti::ReduceOp> {
  static String convert(tutti::ReduceOp /*op*/) { return "own maker"; }
};
template <HasOwnText T>
struct doctest::StringMaker<T> {
  static String convert(const T& /*value*/) { return "own partial maker"; }
};

namespace {

/// The text of `value` in a failed check.
template <class T>
doctest::String printed(const T& value) {
  using doctest::toString;
  return toString(value);
}

TEST_CASE("a program's codecs for standard types are used, also inside Tutti's") {
  tutti::ObjectWriter out(100);
  out.write(std::pair(1, 2));
  out.write(std::tuple(1, 2));
  out.write(std::optional<std::string>());
  out.write(std::map<int, int>());
  out.write(std::optional(std::pair(1, std::string())));
  CHECK(std::ranges::equal(out.take(), std::string_view("ptom\1p"), {}, std::to_integer<char>));
}

TEST_CASE("a program's printers are used") {
  CHECK(printed(tutti::Shape{2}) == "own operator");
  CHECK(printed(tutti::DType::f32) == "own function");
  CHECK(printed(tutti::ReduceOp::sum) == "own maker");
  CHECK(printed(tutti::Device()) == "own partial maker");
  CHECK(printed(tutti::CallKind::barrier) == "barrier");
}

}  // namespace
