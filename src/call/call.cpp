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

constexpr std::uint64_t bits_between(std::uint64_t bits, unsigned low, unsigned high) noexcept {
  return (bits % (std::uint64_t{1} << high)) >> low;
}

bool moves_objects(const Signature& signature) noexcept {
  return signature.op == ReduceOp::custom && !reduces(signature.kind);
}

/// As in "vector of f32". The digest may be a peer's, and so be anything.
std::string name_object_type(std::uint64_t digest) {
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
  signature.digest =
      bits_between(signature.digest, 0, object_extent_shift) | std::uint64_t{type.extent} << object_extent_shift |
      std::uint64_t{type.containers} << object_containers_shift | std::uint64_t{type.kind} << object_kind_shift;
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
  return "shape, splits, number of tensors, device or backend";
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
