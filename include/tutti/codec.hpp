#pragma once

#include <tutti/dtype.hpp>
#include <tutti/error.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <map>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace tutti {

namespace detail {
struct ObjectPieces;

struct NoCodec {};

/// The codec of a type for which `Codec` is not specialised. Tutti's codecs for pairs, tuples, optionals and maps are
/// specialisations of this, so that none can collide with a program's own.
template <class T>
struct DefaultCodec : NoCodec {};
}  // namespace detail

/// Turns a `T` into bytes and back, for the calls that move objects. Specialise it for your own type, with
///
///     static void encode(const T& value, ObjectWriter& out);
///     static T decode(ObjectReader& in);
///
/// Trivially copyable values and strings have one already. So has a `std::vector`, `pair`, `tuple`, `optional` or `map`
/// of anything with a codec.
template <class T>
struct Codec : detail::DefaultCodec<T> {};

namespace detail {
/// Whether `T` has a codec. If it has none, this stops the compilation with the remedy.
template <class T>
constexpr bool require_codec() {
  constexpr bool has_codec = !std::is_base_of_v<NoCodec, Codec<T>>;
  static_assert(has_codec,
                "this type has no Codec: specialise tutti::Codec<T> with 'static void encode(const T&, ObjectWriter&)' "
                "and 'static T decode(ObjectReader&)'. In place of a pointer or a view, send a string or a vector");
  return has_codec;
}
}  // namespace detail

/// Collects an object's bytes.
class TUTTI_API ObjectWriter {
 public:
  /// The object may grow to `max_bytes`.
  explicit ObjectWriter(std::int64_t max_bytes) noexcept : max_bytes_(max_bytes) {}

  /// Throws `errc::exhausted`, before it allocates, if the object would pass its limit.
  void write_bytes(std::span<const std::byte> bytes);

  /// Appends `value` by its `Codec`.
  template <class T>
  void write(const T& value) {
    if constexpr (detail::require_codec<T>()) Codec<T>::encode(value, *this);
  }

  /// All that was written. The writer is then empty.
  [[nodiscard]] std::vector<std::byte> take();

 private:
  friend struct detail::ObjectPieces;

  void start_piece(std::size_t bytes);

  std::int64_t max_bytes_;
  std::vector<std::byte> bytes_;
  // Tutti's own writers set a full buffer aside and start another, so that no byte is copied twice.
  bool keeps_pieces_ = false;
  std::vector<std::vector<std::byte>> full_pieces_;
  std::size_t full_bytes_ = 0;
};

/// Hands out an object's bytes in the order in which they were written.
class TUTTI_API ObjectReader {
 public:
  /// `bytes` must outlive the reader, and the spans that it gives.
  explicit ObjectReader(std::span<const std::byte> bytes) noexcept : rest_(bytes) {}

  /// The bytes of `count` items. Throws `errc::mismatch` if fewer are left.
  std::span<const std::byte> read_bytes(std::uint64_t count, std::size_t bytes_each = 1);

  /// The next value, by its `Codec`.
  template <class T>
  T read() {
    if constexpr (detail::require_codec<T>()) {
      return Codec<T>::decode(*this);
    } else {
      __builtin_unreachable();
    }
  }

  /// Throws `errc::mismatch` if any bytes are left.
  void expect_end() const;

 private:
  std::span<const std::byte> rest_;
};

namespace detail {
/// Pointers and views are trivially copyable too, but mean nothing in another process.
template <class T>
concept PlainValue =
    std::is_trivially_copyable_v<T> && !std::is_pointer_v<T> && !std::is_array_v<T> && !std::ranges::borrowed_range<T>;

/// Asks for huge pages wherever a whole one fits, which makes the first write to fresh memory several times faster.
TUTTI_API void advise_huge_pages(void* data, std::size_t bytes) noexcept;

template <class T>
struct BytewiseCodec {
  static void encode(const T& value, ObjectWriter& out) { out.write_bytes(std::as_bytes(std::span(&value, 1))); }

  static T decode(ObjectReader& in) {
    std::array<std::byte, sizeof(T)> bytes{};
    std::memcpy(bytes.data(), in.read_bytes(sizeof(T)).data(), sizeof(T));
    return std::bit_cast<T>(bytes);
  }
};

template <class Sequence, class Item = typename Sequence::value_type>
struct SequenceCodec {
  static constexpr bool is_bytewise = std::ranges::contiguous_range<Sequence> &&
                                      std::is_base_of_v<BytewiseCodec<Item>, Codec<Item>> &&
                                      std::is_default_constructible_v<Item>;

  static void encode(const Sequence& items, ObjectWriter& out) {
    out.write<std::uint64_t>(items.size());
    if constexpr (is_bytewise) {
      out.write_bytes(std::as_bytes(std::span(items)));
    } else {
      for (const auto& item : items) out.write<Item>(item);
    }
  }

  static Sequence decode(ObjectReader& in) {
    const auto count = in.read<std::uint64_t>();
    Sequence items;
    if constexpr (is_bytewise) {
      const std::span<const std::byte> bytes = in.read_bytes(count, sizeof(Item));
      items.reserve(count);
      advise_huge_pages(items.data(), bytes.size());
      // `resize` writes zeros, which cost little if they are overwritten while they are in the cache.
      constexpr std::size_t step = 1 + ((std::size_t{16} << 10) / sizeof(Item));
      for (std::size_t done = 0; done < count; done = items.size()) {
        items.resize(std::min<std::size_t>(done + step, count));
        std::memcpy(static_cast<void*>(items.data() + done), &bytes[done * sizeof(Item)],
                    (items.size() - done) * sizeof(Item));
      }
    } else {
      for (std::uint64_t i = 0; i < count; ++i) items.push_back(in.read<Item>());
    }
    return items;
  }
};

/// Throws `errc::mismatch` for an object whose bytes have this `fault`.
[[noreturn]] TUTTI_API void reject_object(std::string_view fault);

/// The members of a pair or a tuple, in order.
template <class Tuple, class... Members>
struct TupleCodec {
  static void encode(const Tuple& tuple, ObjectWriter& out) {
    std::apply([&out](const Members&... members) { (out.write<std::remove_cv_t<Members>>(members), ...); }, tuple);
  }

  // Braces make the reads happen from left to right.
  static Tuple decode(ObjectReader& in) { return Tuple{in.read<std::remove_cv_t<Members>>()...}; }
};

template <class First, class Second>
struct DefaultCodec<std::pair<First, Second>> : TupleCodec<std::pair<First, Second>, First, Second> {};

template <class... Members>
struct DefaultCodec<std::tuple<Members...>> : TupleCodec<std::tuple<Members...>, Members...> {};

template <class T>
struct DefaultCodec<std::optional<T>> {
  static void encode(const std::optional<T>& value, ObjectWriter& out) {
    out.write<std::uint8_t>(value.has_value() ? 1 : 0);
    if (value.has_value()) out.write<std::remove_cv_t<T>>(*value);
  }

  static std::optional<T> decode(ObjectReader& in) {
    const auto has_value = in.read<std::uint8_t>();
    if (has_value > 1) reject_object("an optional that is neither empty nor full");
    if (has_value == 0) return std::nullopt;
    return std::optional<T>(std::in_place, in.read<std::remove_cv_t<T>>());
  }
};

/// The comparison and the allocator do not travel: the receiver's are default-constructed.
template <class Key, class Value, class Compare, class Allocator>
struct DefaultCodec<std::map<Key, Value, Compare, Allocator>> {
  using Map = std::map<Key, Value, Compare, Allocator>;

  static void encode(const Map& map, ObjectWriter& out) {
    out.write<std::uint64_t>(map.size());
    for (const auto& [key, value] : map) {
      out.write<std::remove_cv_t<Key>>(key);
      out.write<std::remove_cv_t<Value>>(value);
    }
  }

  static Map decode(ObjectReader& in) {
    const auto count = in.read<std::uint64_t>();
    Map map;
    for (std::uint64_t i = 0; i < count; ++i) {
      auto key = in.read<std::remove_cv_t<Key>>();
      map.emplace_hint(map.end(), std::move(key), in.read<std::remove_cv_t<Value>>());
      if (map.size() == i) reject_object("a map with the same key twice");
    }
    return map;
  }
};
/// An optional must not be copied as bytes if what it holds has a codec that does more.
template <class T>
inline constexpr bool holds_own_codec = false;
template <class T>
inline constexpr bool holds_own_codec<std::optional<T>> =
    !std::is_base_of_v<BytewiseCodec<std::remove_cv_t<T>>, Codec<std::remove_cv_t<T>>> &&
    !std::is_base_of_v<NoCodec, Codec<std::remove_cv_t<T>>>;

}  // namespace detail

template <detail::PlainValue T>
  requires(!detail::holds_own_codec<T>)
struct Codec<T> : detail::BytewiseCodec<T> {};

template <>
struct Codec<std::string> : detail::SequenceCodec<std::string> {};

template <class T>
struct Codec<std::vector<T>> : detail::SequenceCodec<std::vector<T>> {};

}  // namespace tutti
