#pragma once

#include <tutti/dtype.hpp>

#include <cstdint>

namespace tutti::detail {

/// What ranks compare of an object's type. It has no names, which differ between compilers: only the kind and size
/// of the innermost value, and the containers around that.
struct ObjectType {
  /// The kind of a value that has no dtype. The numbers follow those of `DType`.
  enum class Kind : std::uint8_t { character = 60, enumeration, plain, own_codec };
  enum class Container : std::uint8_t { none, vector, array, optional, string };

  static constexpr unsigned kind_bits = 6;
  static constexpr unsigned container_bits = 3;
  static constexpr unsigned most_containers = 4;
  static constexpr unsigned extent_bits = 22;

  static constexpr ObjectType of(DType dtype) noexcept { return {.kind = static_cast<std::uint8_t>(dtype)}; }

  static constexpr ObjectType of(Kind kind, std::uint64_t bytes = 0) noexcept {
    return ObjectType{.kind = static_cast<std::uint8_t>(kind)}.with_extent(bytes);
  }

  /// The type of a `container` of this one. Only an array has a `length`.
  [[nodiscard]] constexpr ObjectType in(Container container, std::uint64_t length = 0) const noexcept {
    ObjectType outer = container == Container::array ? with_extent(length) : *this;
    const unsigned all = (unsigned{containers} << container_bits) | static_cast<unsigned>(container);
    outer.containers = static_cast<std::uint16_t>(all % (1U << (container_bits * most_containers)));
    return all == outer.containers ? outer : outer.with_extent(all >> (container_bits * most_containers));
  }

  std::uint8_t kind = 0;         ///< A `DType` or a `Kind`.
  std::uint16_t containers = 0;  ///< The outermost few, each a `Container`, from the lowest bits up.
  std::uint32_t extent = 0;      ///< The one size or length in the type, or a hash of several and of inner containers.

 private:
  [[nodiscard]] constexpr ObjectType with_extent(std::uint64_t size) const noexcept {
    constexpr std::uint64_t prime = (1U << extent_bits) - 3;
    return {kind, containers, static_cast<std::uint32_t>(((extent * std::uint64_t{65'599}) + size) % prime)};
  }
};

}  // namespace tutti::detail
