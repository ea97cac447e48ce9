#pragma once

#include <tutti/backend.hpp>
#include <tutti/detail/object_type.hpp>

#include <cstring>
#include <string>

namespace tutti {

/// How the ranks' counts must relate.
enum class Counts : std::uint8_t {
  same,       ///< `Signature::count` is equal everywhere.
  pairwise,   ///< Each rank sends what its receiver expects.
  dynamic,    ///< Each rank is told what it will get, and only then makes room.
  monitored,  ///< A barrier in which each rank hears from every other itself, and waits for all that can still come.
  rejected,   ///< The call was refused. It still takes its place, and matches any other refused call.
};

/// What ranks compare before a call may succeed.
struct Signature {
  CallKind kind = CallKind::barrier;
  DType dtype = DType::u8;
  ReduceOp op = ReduceOp::sum;  ///< In a call that reduces nothing, `custom` means that it moves objects.
  Counts counts = Counts::same;
  std::int32_t root = 0;
  std::int64_t count = 0;
  std::uint64_t digest = 0;  ///< Of whatever else must be equal, such as uneven shares or the type of an object.

  bool operator==(const Signature& other) const noexcept { return std::memcmp(this, &other, sizeof other) == 0; }
};
static_assert(std::has_unique_object_representations_v<Signature>);

/// A call, ready to be matched with the other ranks'.
struct Call {
  /// For a send or a receive, `root` is the other rank, which is negative for any source.
  Collective collective;
  Signature signature;
  std::uint64_t key = 0;  ///< Or the tag.
  bool takes_any_tag = false;
  /// With `Counts::dynamic`: the size to announce to each rank. Its unit is the caller's business.
  std::vector<std::int64_t> sizes;
  /// For a send that is not one-dimensional, so that the receiver can make a tensor like it.
  std::optional<Shape> shape;
  std::optional<detail::ObjectType> object_type;  ///< Of a call that moves objects.
};

/// Makes `signature` match any call that moves the same data as `collective`.
inline void sign(const Collective& collective, Signature& signature) noexcept {
  const bool is_pairwise = collective.kind == CallKind::all_to_all;
  signature.kind = collective.kind;
  signature.dtype = collective.dtype;
  signature.op = collective.reduction.op();
  signature.counts = is_pairwise ? Counts::pairwise : Counts::same;
  signature.root = has_root(collective.kind) ? collective.root : 0;
  signature.count = is_pairwise ? 0 : collective.count;
}

/// Makes a complete `signature` that of a call on objects of `type`.
void sign_objects(detail::ObjectType type, Signature& signature) noexcept;

/// Whether a receive and a send agree on their digests. Only if both move objects are the types compared, since an
/// object may be sent or received as a tensor of bytes.
bool have_matching_digests(const Signature& receive, const Signature& send) noexcept;

/// The share of `rank`, where `counts` is one side's of `collective`.
inline std::int64_t share_of(const Collective& collective, const std::vector<std::int64_t>& counts, int rank) noexcept {
  return counts.empty() ? collective.count : counts[rank];
}

/// As in "all_reduce(f32, 1024 elements, sum)".
std::string describe(const Signature& signature);

/// The name of the first field in which they differ.
std::string_view first_difference(const Signature& a, const Signature& b) noexcept;

/// The error for two ranks whose calls differ. It shows both, and names the first field that differs.
Error mismatch_between(int rank, const Signature& call, int other_rank, const Signature& other_call);

}  // namespace tutti
