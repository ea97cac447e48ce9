#pragma once

#include <tutti/error.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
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
  [[nodiscard]] std::vector<std::byte> take() noexcept { return std::move(bytes_); }

 private:
  std::int64_t max_bytes_;
  std::vector<std::byte> bytes_;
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
      items.resize(count);
      if (count > 0) std::memcpy(static_cast<void*>(items.data()), bytes.data(), bytes.size());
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

}  // namespace tutti
