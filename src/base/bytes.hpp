#pragma once

#include <cstdint>
#include <cstring>
#include <ranges>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/raise.hpp"
#include "base/text.hpp"

namespace tutti {

/// The most of a message, a name or a reason that is sent to another rank.
inline constexpr std::size_t max_prose_bytes = 64 << 10;

/// Builds a message for `ByteReader`. Values are in the host's byte order.
class ByteWriter {
 public:
  template <class T>
    requires std::is_trivially_copyable_v<T>
  ByteWriter& value(const T& item) {
    bytes_.append(reinterpret_cast<const char*>(&item), sizeof item);
    return *this;
  }

  ByteWriter& flag(bool item) { return value<char>(item ? 1 : 0); }

  ByteWriter& text(std::string_view item) {
    value<std::uint64_t>(item.size());
    bytes_.append(item);
    return *this;
  }

  /// Text for people to read, which may be of any length and so is shortened.
  ByteWriter& prose(std::string_view item) { return text(shortened(item, max_prose_bytes)); }

  template <std::ranges::contiguous_range Values>
  ByteWriter& values(const Values& items) {
    return text({reinterpret_cast<const char*>(std::data(items)), std::size(items) * sizeof *std::data(items)});
  }

  [[nodiscard]] const std::string& bytes() const noexcept { return bytes_; }

 private:
  std::string bytes_;
};

/// Takes a message apart. No length in it is trusted: reading past the end throws `errc::mismatch`.
class ByteReader {
 public:
  explicit ByteReader(std::string_view bytes) noexcept : rest_(bytes) {}

  template <class T>
    requires std::is_trivially_copyable_v<T>
  T value() {
    T item{};
    take(sizeof item).copy(reinterpret_cast<char*>(&item), sizeof item);
    return item;
  }

  [[nodiscard]] bool is_at_end() const noexcept { return rest_.empty(); }
  bool flag() { return value<char>() != 0; }
  std::string_view text() { return take(value<std::uint64_t>()); }

  template <class T>
  std::vector<T> values() {
    const std::string_view bytes = text();
    std::vector<T> items(bytes.size() / sizeof(T));
    bytes.copy(reinterpret_cast<char*>(items.data()), items.size() * sizeof(T));
    return items;
  }

 private:
  std::string_view take(std::size_t size) {
    if (size > rest_.size()) raise(errc::mismatch, "a peer's message ends {} bytes early", size - rest_.size());
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  std::string_view rest_;
};

/// An `Error` as a peer's message carries it.
inline void write_error(ByteWriter& writer, const Error& error) {
  writer.value(error.code().value()).prose(error.message()).values(error.ranks());
}

inline Error read_error(ByteReader& reader) {
  const auto code = static_cast<errc>(reader.value<int>());
  const std::string message(reader.text());
  return {code, message, reader.values<int>()};
}

}  // namespace tutti
