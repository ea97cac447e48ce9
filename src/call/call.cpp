#include "call/call.hpp"

#include <fmt/format.h>

#include <array>

namespace tutti {
namespace {

using detail::ObjectType;

// The digest of a call on objects keeps its low bits, and has the extent, the containers and the kind above them.
constexpr unsigned object_extent_shift = 24;
constexpr unsigned object_containers_shift = object_extent_shift + ObjectType::extent_bits;
constexpr unsigned object_kind_shift =
    object_containers_shift + (ObjectType::container_bits * ObjectType::most_containers);
static_assert(object_kind_shift + ObjectType::kind_bits == 64);

// A type with members has a hash and its outline there instead, under two top bits that no kind starts with.
constexpr unsigned object_mark_shift = 62;
constexpr std::uint64_t members_mark = 0b10;
constexpr unsigned object_outline_shift = object_mark_shift - (ObjectType::word_bits * ObjectType::most_words);
constexpr std::uint64_t members_hash_prime = (1U << (object_outline_shift - object_extent_shift)) - 5;
static_assert(static_cast<unsigned>(ObjectType::Word::character) < 32 &&
              static_cast<unsigned>(ObjectType::Kind::character) >= 48);

constexpr std::uint64_t bits_between(std::uint64_t bits, unsigned low, unsigned high) noexcept {
  return (bits % (std::uint64_t{1} << high)) >> low;
}

bool moves_objects(const Signature& signature) noexcept {
  return signature.op == ReduceOp::custom && !reduces(signature.kind);
}

/// Spells the outline in a digest, as in "map<string, vector<f32>>". What the outline has no room for is "...".
class OutlineSpeller {
 public:
  explicit OutlineSpeller(std::uint64_t digest) : digest_(digest) {
    spell_type();
    if (is_partial_)
      text_ += fmt::format(", layout {:05x}", bits_between(digest, object_extent_shift, object_outline_shift));
  }

  [[nodiscard]] const std::string& text() const noexcept { return text_; }

 private:
  struct Spelling {
    std::string_view name;
    unsigned members = 0;
    bool has_size = false;  // Which only the hash holds.
  };

  static Spelling spelling_of(ObjectType::Word word) {
    using enum ObjectType::Word;
    switch (word) {
      case character: return {.name = "char"};
      case enumeration: return {.name = "enum", .has_size = true};
      case plain: return {.name = "struct", .has_size = true};
      case own_codec: return {.name = "user-defined Codec"};
      case vector: return {.name = "vector", .members = 1};
      case array: return {.name = "array", .members = 1, .has_size = true};
      case optional: return {.name = "optional", .members = 1};
      case string: return {.name = "string"};
      case pair: return {.name = "pair", .members = 2};
      case map: return {.name = "map", .members = 2};
      case tuple_of_1: return {.name = "tuple", .members = 1};
      case tuple_of_2: return {.name = "tuple", .members = 2};
      case tuple_of_3: return {.name = "tuple", .members = 3};
      case longer_tuple: return {.name = "tuple", .members = ObjectType::most_words};
    }
    return {.name = name_of(static_cast<DType>(word))};
  }

  /// Returns false if no word was left.
  bool spell_type() {  // NOLINT(misc-no-recursion): each level takes one of a few words.
    if (shift_ == object_mark_shift) {
      text_ += "...";
      is_partial_ = true;
      return false;
    }
    const auto word = static_cast<ObjectType::Word>(bits_between(digest_, shift_, shift_ + ObjectType::word_bits));
    shift_ += ObjectType::word_bits;
    const Spelling spelling = spelling_of(word);
    text_ += spelling.name;
    is_partial_ |= spelling.has_size;
    for (unsigned member = 0; member < spelling.members; ++member) {
      text_ += member == 0 ? "<" : ", ";
      if (!spell_type()) break;
    }
    if (spelling.members != 0) text_ += '>';
    return true;
  }

  std::uint64_t digest_;
  unsigned shift_ = object_outline_shift;
  std::string text_;
  bool is_partial_ = false;
};

/// As in "vector of f32". The digest may be a peer's, and so be anything.
std::string name_object_type(std::uint64_t digest) {
  if (digest >> object_mark_shift == members_mark) return OutlineSpeller(digest).text();
  using Container = ObjectType::Container;
  using Kind = ObjectType::Kind;
  constexpr std::array names{"", "vector of ", "array of ", "optional ", "string of "};
  std::string text;
  int sizes = 0;
  for (unsigned shift = object_containers_shift; shift < object_kind_shift; shift += ObjectType::container_bits) {
    const std::uint64_t container = bits_between(digest, shift, shift + ObjectType::container_bits);
    if (container < names.size()) text += names[container];
    if (static_cast<Container>(container) == Container::array) ++sizes;
  }
  const auto kind = static_cast<Kind>(digest >> object_kind_shift);
  const bool has_bytes = kind == Kind::enumeration || kind == Kind::plain;
  if (has_bytes) ++sizes;
  switch (kind) {
    case Kind::character: text += "char"; break;
    case Kind::enumeration: text += "enum"; break;
    case Kind::plain: text += "struct"; break;
    case Kind::own_codec: text += "user-defined Codec"; break;
    default: text += name_of(static_cast<DType>(kind));
  }
  const std::uint64_t extent = bits_between(digest, object_extent_shift, object_containers_shift);
  if (sizes == 1)
    return has_bytes ? fmt::format("{} of {} bytes", text, extent) : fmt::format("{}, length {}", text, extent);
  return extent == 0 ? text : text + fmt::format(", layout {:06x}", extent);
}

}  // namespace

void sign_objects(ObjectType type, Signature& signature) noexcept {
  signature.op = ReduceOp::custom;
  signature.digest = bits_between(signature.digest, 0, object_extent_shift);
  if (type.has_members) {
    signature.digest |= (type.extent % members_hash_prime) << object_extent_shift |
                        std::uint64_t{type.outline} << object_outline_shift | members_mark << object_mark_shift;
  } else {
    signature.digest |= std::uint64_t{type.extent} << object_extent_shift |
                        std::uint64_t{type.containers} << object_containers_shift |
                        std::uint64_t{type.kind} << object_kind_shift;
  }
}

bool have_matching_digests(const Signature& receive, const Signature& send) noexcept {
  const std::uint64_t differences = receive.digest ^ send.digest;
  if (moves_objects(receive) == moves_objects(send)) return differences == 0;
  return bits_between(differences, 0, object_extent_shift) == 0;
}

std::string_view first_difference(const Signature& a, const Signature& b) noexcept {
  const bool types_differ = moves_objects(a) && moves_objects(b) && (a.digest ^ b.digest) >> object_extent_shift != 0;
  if (is_point_to_point(a.kind)) {
    if (types_differ) return "type of object";
    if (!have_matching_digests(a, b)) return "device or backend, or place among the collectives on a GPU";
    return a.dtype != b.dtype ? "dtype" : "count";
  }
  if (a.kind != b.kind || a.counts != b.counts || moves_objects(a) != moves_objects(b)) return "kind of call";
  if (types_differ) return "type of object";
  if (a.dtype != b.dtype) return "dtype";
  if (a.op != b.op) return "reduction";
  if (a.root != b.root) return "root";
  if (a.count != b.count) return "count";
  return "shape, splits, size of struct, number of tensors, device or backend";
}

std::string describe(const Signature& signature) {
  std::string text(name_of(signature.kind));
  if (signature.counts == Counts::rejected) return text + " with a bad argument";
  if (signature.kind == CallKind::barrier) return signature.counts == Counts::monitored ? "monitored_barrier" : text;
  const std::string root = has_root(signature.kind) ? fmt::format(", root {}", signature.root) : "";
  if (moves_objects(signature)) return fmt::format("{}_object({}{})", text, name_object_type(signature.digest), root);
  if (signature.kind == CallKind::recv && signature.counts == Counts::dynamic) return text;
  text += fmt::format("({}", name_of(signature.dtype));
  if (signature.counts == Counts::same) text += fmt::format(", {} elements", signature.count);
  if (signature.counts == Counts::dynamic) text += ", learning the sizes";
  if (reduces(signature.kind)) text += fmt::format(", {}", name_of(signature.op));
  return text + root + ")";
}

Error mismatch_between(int rank, const Signature& call, int other_rank, const Signature& other_call) {
  const auto side = [&](bool lower) {
    const bool first = lower == (rank < other_rank);
    return fmt::format("rank {} called {}", first ? rank : other_rank, describe(first ? call : other_call));
  };
  return {errc::mismatch,
          fmt::format("the ranks disagree on the {}: {}, but {}", first_difference(call, other_call), side(true),
                      side(false)),
          {rank, other_rank}};
}

}  // namespace tutti
