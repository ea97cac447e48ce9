#pragma once

#include <tutti/dtype.hpp>

#include <cstdint>
#include <initializer_list>

namespace tutti::detail {

/// What ranks compare of an object's type. It has no names, which differ between compilers: only the kind and size
/// of the innermost value, and the containers around that. A type with several innermost values, which has a pair,
/// a tuple or a map in it, is compared by its outline and a hash.
struct ObjectType {
  /// The kind of a value that has no dtype. The numbers follow those of `DType`.
  enum class Kind : std::uint8_t { character = 60, enumeration, plain, own_codec };
  enum class Container : std::uint8_t { none, vector, array, optional, string };
  /// One word of an outline, which spells a type from left to right. The numbers below these are those of `DType`.
  enum class Word : std::uint8_t {
    character = static_cast<std::uint8_t>(DType::f8_e5m2) + 1,  // Four in the order of `Kind`.
    enumeration,
    plain,
    own_codec,
    vector,  // Four in the order of `Container`.
    array,
    optional,
    string,
    pair,
    map,
    tuple_of_1,
    tuple_of_2,
    tuple_of_3,
    longer_tuple,
  };

  static constexpr unsigned kind_bits = 6;
  static constexpr unsigned container_bits = 3;
  static constexpr unsigned most_containers = 4;
  static constexpr unsigned extent_bits = 22;
  static constexpr unsigned word_bits = 5;
  static constexpr unsigned most_words = 4;
  static_assert(static_cast<unsigned>(Word::longer_tuple) < (1U << word_bits));

  static constexpr ObjectType of(DType dtype) noexcept {
    return ObjectType{.kind = static_cast<std::uint8_t>(dtype)}.with_first_word(static_cast<Word>(dtype));
  }

  static constexpr ObjectType of(Kind kind, std::uint64_t bytes = 0) noexcept {
    const Word word = word_after(Word::character, static_cast<int>(kind) - static_cast<int>(Kind::character));
    return ObjectType{.kind = static_cast<std::uint8_t>(kind)}.with_extent(bytes).with_first_word(word);
  }

  /// The type of a pair, a map or a tuple, as `word` says, with these `members`.
  static constexpr ObjectType of(Word word, std::initializer_list<ObjectType> members) noexcept {
    ObjectType whole = ObjectType{.has_members = true}.with_first_word(word).with_extent(static_cast<unsigned>(word));
    for (const ObjectType& member : members) {
      whole = whole.with_extent(member.kind + 1U).with_extent(member.containers).with_extent(member.extent);
      whole.append_words(member);
    }
    return whole;
  }

  static constexpr Word tuple_of(std::size_t members) noexcept {
    return members > 3 ? Word::longer_tuple : word_after(Word::tuple_of_1, static_cast<int>(members) - 1);
  }

  /// The type of a `container` of this one. Only an array has a `length`.
  [[nodiscard]] constexpr ObjectType in(Container container, std::uint64_t length = 0) const noexcept {
    ObjectType outer = container == Container::array ? with_extent(length) : *this;
    if (container == Container::string) outer.outline = outer.words = 0;  // Its `char` goes without saying.
    outer = outer.with_first_word(word_after(Word::vector, static_cast<int>(container) - 1));
    if (has_members) return outer.with_extent(static_cast<unsigned>(container));
    const unsigned all = (unsigned{containers} << container_bits) | static_cast<unsigned>(container);
    outer.containers = static_cast<std::uint16_t>(all % (1U << (container_bits * most_containers)));
    return all == outer.containers ? outer : outer.with_extent(all >> (container_bits * most_containers));
  }

  std::uint8_t kind = 0;         ///< A `DType` or a `Kind`.
  std::uint16_t containers = 0;  ///< The outermost few, each a `Container`, from the lowest bits up.
  std::uint32_t extent = 0;      ///< The one size or length in the type, or a hash of several and of inner containers.
  std::uint32_t outline = 0;     ///< The first few words, from the lowest bits up.
  std::uint8_t words = 0;        ///< How many `outline` holds.
  bool has_members = false;      ///< If so, `extent` is a hash of the whole type, and `kind` and `containers` are 0.

 private:
  static constexpr Word word_after(Word first, int places) noexcept {
    return static_cast<Word>(static_cast<int>(first) + places);
  }

  [[nodiscard]] constexpr ObjectType with_extent(std::uint64_t size) const noexcept {
    constexpr std::uint64_t prime = (1U << extent_bits) - 3;
    ObjectType result = *this;
    std::uint64_t sum = (extent * std::uint64_t{65'599}) + size;
    // A linear hash would let the members of nested tuples trade places unnoticed.
    if (has_members) sum = (sum * 0x9E37'79B9'7F4A'7C15) >> 32U;
    result.extent = static_cast<std::uint32_t>(sum % prime);
    return result;
  }

  [[nodiscard]] constexpr ObjectType with_first_word(Word word) const noexcept {
    ObjectType result = *this;
    result.outline = static_cast<std::uint32_t>(word);
    result.words = 1;
    result.append_words(*this);
    return result;
  }

  constexpr void append_words(const ObjectType& other) noexcept {
    for (unsigned i = 0; i < other.words && words < most_words; ++i) {
      outline |= ((other.outline >> (i * word_bits)) % (1U << word_bits)) << (words++ * word_bits);
    }
  }
};

}  // namespace tutti::detail
