#pragma once

// The `ObjectType` of a C++ type, which follows from its `Codec`.

#include <tutti/codec.hpp>
#include <tutti/detail/object_type.hpp>

namespace tutti::detail {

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

template <class T>
consteval ObjectType object_type_of();
template <class T>
consteval bool is_receivable();

/// The types that `T` is made of, if `DefaultCodec` has a codec for it.
template <class T>
struct MembersOf;

template <ObjectType::Word word, class... Members>
struct MemberList {
  static consteval ObjectType object_type() {
    if constexpr (word == ObjectType::Word::optional) {
      return object_type_of<std::remove_cv_t<Members>...>().in(ObjectType::Container::optional);
    } else {
      return ObjectType::of(word, {object_type_of<std::remove_cv_t<Members>>()...});
    }
  }
  static consteval bool are_receivable() { return (is_receivable<std::remove_cv_t<Members>>() && ...); }
};

template <class First, class Second>
struct MembersOf<std::pair<First, Second>> : MemberList<ObjectType::Word::pair, First, Second> {};
template <class... Members>
struct MembersOf<std::tuple<Members...>> : MemberList<ObjectType::tuple_of(sizeof...(Members)), Members...> {};
template <class T>
struct MembersOf<std::optional<T>> : MemberList<ObjectType::Word::optional, T> {};
template <class Key, class Value, class Compare, class Allocator>
struct MembersOf<std::map<Key, Value, Compare, Allocator>> : MemberList<ObjectType::Word::map, Key, Value> {};

/// A pair, tuple, optional or map whose `Codec` is the default one.
template <class T>
concept HasDefaultCodec = std::is_base_of_v<DefaultCodec<T>, Codec<T>> && !std::is_base_of_v<NoCodec, Codec<T>>;

/// All types with a `Codec` of the user's are alike, since nothing portable tells them apart.
template <class T>
consteval ObjectType object_type_of() {
  if constexpr (std::is_base_of_v<BytewiseCodec<T>, Codec<T>>) {
    return plain_type_of(std::type_identity<std::remove_cv_t<T>>());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return object_type_of<char>().in(ObjectType::Container::string);
  } else if constexpr (VectorOfObjects<T>) {
    return object_type_of<typename T::value_type>().in(ObjectType::Container::vector);
  } else if constexpr (HasDefaultCodec<T>) {
    return MembersOf<T>::object_type();
  } else {
    return ObjectType::of(ObjectType::Kind::own_codec);
  }
}

/// False for a view, and for a type that is never decoded. These are sent to be received as another type.
template <class T>
consteval bool is_receivable() {
  if constexpr (VectorOfObjects<T>) {
    return is_receivable<typename T::value_type>();
  } else if constexpr (HasDefaultCodec<T>) {
    return MembersOf<T>::are_receivable();
  } else {
    return !std::ranges::borrowed_range<T> && requires(ObjectReader& in) { Codec<T>::decode(in); };
  }
}

}  // namespace tutti::detail
