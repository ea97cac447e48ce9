// The codecs of pairs, tuples, optionals and maps.
#include <tutti/codec.hpp>

#include <memory>

#include "support/outcome.hpp"

namespace {

/// It can be neither copied nor default-constructed.
struct Boxed {
  explicit Boxed(int value) : number(std::make_unique<int>(value)) {}
  std::unique_ptr<int> number;
};

/// It is trivially copyable, but only its first member should travel.
struct Cached {
  std::uint8_t key = 0;
  const void* found = nullptr;
};

}  // namespace

template <>
struct tutti::Codec<Cached> {
  static void encode(const Cached& cached, ObjectWriter& out) { out.write(cached.key); }
  static Cached decode(ObjectReader& in) { return {.key = in.read<std::uint8_t>()}; }
};

template <>
struct tutti::Codec<Boxed> {
  static void encode(const Boxed& boxed, ObjectWriter& out) { out.write(*boxed.number); }
  static Boxed decode(ObjectReader& in) { return Boxed(in.read<int>()); }
};

namespace tutti::test {
namespace {

template <class... Values>
std::vector<std::byte> encoding_of(const Values&... values) {
  ObjectWriter out(1 << 20);
  (out.write(values), ...);
  return out.take();
}

template <class T>
T decoded_as(std::span<const std::byte> bytes) {
  ObjectReader in(bytes);
  T value = in.read<T>();
  in.expect_end();
  return value;
}

/// Checks that `value` survives its codec, and that every shorter run of its bytes is refused.
template <class T>
void check_round_trip(const T& value) {
  const std::vector<std::byte> bytes = encoding_of(value);
  CHECK((decoded_as<T>(bytes) == value));
  for (std::size_t size = 0; size < bytes.size(); ++size) {
    CHECK_REFUSED(mismatch, "too short", decoded_as<T>(std::span(bytes).first(size)));
  }
}

TEST_CASE("pairs, tuples, optionals and maps nest, and are refused when cut short") {
  using Text = std::optional<std::string>;
  check_round_trip(std::pair<const std::string, int>("one", 1));
  check_round_trip(std::tuple<>());
  check_round_trip(std::tuple(1, 2, 3.5, std::string("four"), std::vector{5, 6}));
  check_round_trip(std::tuple<std::tuple<Text>>(std::tuple<Text>("inner")));
  check_round_trip(std::vector<Text>{"", std::nullopt, "text"});
  check_round_trip(std::optional<Text>(std::in_place));
  check_round_trip(std::map<int, int>());
  check_round_trip(std::map<std::pair<int, Text>, std::map<int, bool>, std::greater<>>{{{1, "a"}, {{2, true}}}, {}});
}

TEST_CASE("a standard container takes a type with its own codec") {
  using Boxes = std::map<int, std::tuple<Boxed, std::optional<Boxed>>>;
  Boxes boxes;
  boxes.try_emplace(1, Boxed(2), Boxed(3));
  const auto copy = decoded_as<Boxes>(encoding_of(boxes));
  const auto& [plain, optional] = copy.at(1);
  CHECK(*plain.number == 2);
  CHECK((optional && *optional->number == 3));
}

TEST_CASE("a trivially copyable optional is sent as its bytes") {
  CHECK(encoding_of(std::optional<int>(1)).size() == sizeof(std::optional<int>));
}

TEST_CASE("bytes that no sender could have written are a mismatch") {
  using Numbers = std::map<int, int>;
  using Pairs = std::vector<std::pair<int, int>>;
  constexpr std::uint64_t endless = ~std::uint64_t{0};
  CHECK_REFUSED(mismatch, "too short", decoded_as<Numbers>(encoding_of(endless, 1, 1)));
  CHECK_REFUSED(mismatch, "too short", decoded_as<Pairs>(encoding_of(endless, 1, 1)));
  CHECK_REFUSED(mismatch, "same key twice", decoded_as<Numbers>(encoding_of(std::uint64_t{2}, 1, 1, 1, 2)));
  CHECK_REFUSED(mismatch, "neither empty nor full",
                decoded_as<std::optional<std::string>>(encoding_of(std::uint8_t{2}, std::string())));
}

TEST_CASE("an optional uses the codec of what it holds, even if it could be copied as bytes") {
  const int anything = 0;
  ObjectWriter out(100);
  out.write(std::optional(Cached{.key = 7, .found = &anything}));
  const auto bytes = out.take();
  ObjectReader in(bytes);
  const Cached cached = in.read<std::optional<Cached>>().value_or(Cached());
  CHECK(cached.key == 7);
  CHECK(cached.found == nullptr);
}

}  // namespace
}  // namespace tutti::test
