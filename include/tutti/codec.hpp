#pragma once

#include <tutti/detail/object_type.hpp>
#include <tutti/error.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <type_traits>
#include <vector>

namespace tutti {

/// Turns a `T` into bytes and back, for the calls that move objects. Specialise it for your own type, with
///
///     static void encode(const T& value, ObjectWriter& out);
///     static T decode(ObjectReader& in);
///
/// Trivially copyable values, strings, and vectors of anything with a codec have one already.
template <class T>
struct Codec;

namespace detail {
struct ObjectPieces;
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
    Codec<T>::encode(value, *this);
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
    return Codec<T>::decode(*this);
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
}  // namespace detail

template <detail::PlainValue T>
struct Codec<T> : detail::BytewiseCodec<T> {};

template <>
struct Codec<std::string> : detail::SequenceCodec<std::string> {};

template <class T>
struct Codec<std::vector<T>> : detail::SequenceCodec<std::vector<T>> {};

namespace detail {
template <class T>
consteval ObjectType plain_type_of(std::type_identity<T> /*type*/) {
  if constexpr (std::is_same_v<T, char>) {  // Its sign depends on the processor.
    return ObjectType::of(ObjectType::Kind::character);
  } else if constexpr (Element<T>) {
    return ObjectType::of(dtype_of<T>);
  } else {
    return ObjectType::of(std::is_enum_v<T> ? ObjectType::Kind::enumeration : ObjectType::Kind::plain, sizeof(T));
  }
}

template <class T>
consteval ObjectType plain_type_of(std::type_identity<std::optional<T>> type);

template <class T, std::size_t length>
consteval ObjectType plain_type_of(std::type_identity<std::array<T, length>> /*type*/) {
  return plain_type_of(std::type_identity<std::remove_cv_t<T>>()).in(ObjectType::Container::array, length);
}

template <class T>
consteval ObjectType plain_type_of(std::type_identity<std::optional<T>> /*type*/) {
  return plain_type_of(std::type_identity<std::remove_cv_t<T>>()).in(ObjectType::Container::optional);
}

template <class T>
inline constexpr bool is_vector = false;
template <class T>
inline constexpr bool is_vector<std::vector<T>> = true;

/// A vector whose `Codec` is Tutti's own.
template <class T>
concept VectorOfObjects = is_vector<T> && std::is_base_of_v<SequenceCodec<T>, Codec<T>>;

/// All types with a `Codec` of the user's are alike, since nothing portable tells them apart.
template <class T>
consteval ObjectType object_type_of() {
  if constexpr (std::is_base_of_v<BytewiseCodec<T>, Codec<T>>) {
    return plain_type_of(std::type_identity<std::remove_cv_t<T>>());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return object_type_of<char>().in(ObjectType::Container::string);
  } else if constexpr (VectorOfObjects<T>) {
    return object_type_of<typename T::value_type>().in(ObjectType::Container::vector);
  } else {
    return ObjectType::of(ObjectType::Kind::own_codec);
  }
}

/// False for a view, and for a type that is never decoded. These are sent to be received as another type.
template <class T>
consteval bool is_receivable() {
  if constexpr (VectorOfObjects<T>) {
    return is_receivable<typename T::value_type>();
  } else {
    return !std::ranges::borrowed_range<T> && requires(ObjectReader& in) { Codec<T>::decode(in); };
  }
}
}  // namespace detail

}  // namespace tutti
