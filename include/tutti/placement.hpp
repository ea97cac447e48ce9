#pragma once

// How a tensor lies on a mesh. Nothing here communicates.

#include <tutti/format.hpp>

#include <compare>
#include <span>
#include <vector>

namespace tutti {

/// Each rank along a mesh dimension has a part of the tensor's dimension `dim`, which counts from the end if it is
/// negative. Of n ranks, each has `ceil(size / n)` entries until none are left, so the last may have fewer or none.
struct Shard {
  int dim = 0;
};

/// Each rank along a mesh dimension has the same values.
struct Replicate {};

/// The values are the reduction of those along a mesh dimension. `op` is neither `premul_sum` nor `custom`.
struct Partial {
  ReduceOp op = ReduceOp::sum;
};

/// A `Shard`, a `Replicate` or a `Partial`.
class Placement {
 public:
  constexpr Placement(Replicate /*replicate*/ = {}) noexcept {}
  constexpr Placement(Shard shard) noexcept : kind_(Kind::shard), dim_(shard.dim) {}
  constexpr Placement(Partial partial) noexcept : kind_(Kind::partial), op_(partial.op) {}

  /// Exactly one of these three holds.
  [[nodiscard]] constexpr bool is_replicate() const noexcept { return kind_ == Kind::replicate; }
  [[nodiscard]] constexpr bool is_shard() const noexcept { return kind_ == Kind::shard; }
  [[nodiscard]] constexpr bool is_partial() const noexcept { return kind_ == Kind::partial; }
  /// Of a `Shard`.
  [[nodiscard]] constexpr int dim() const noexcept { return dim_; }
  /// Of a `Partial`.
  [[nodiscard]] constexpr ReduceOp op() const noexcept { return op_; }

  friend constexpr auto operator<=>(const Placement&, const Placement&) = default;

 private:
  enum class Kind : std::uint8_t { replicate, shard, partial };

  Kind kind_ = Kind::replicate;
  ReduceOp op_ = ReduceOp::sum;
  int dim_ = 0;
};

/// A placement for each dimension of a mesh: `{Shard{0}, Replicate{}}`. Where several shard one dimension of the
/// tensor, the first splits it first.
class Placements : public std::vector<Placement> {
 public:
  // No `initializer_list`: g++ 12 rejects those inside a `co_await` expression.
  template <std::convertible_to<Placement>... Each>
  Placements(Each... placements) {
    (push_back(placements), ...);
  }
  Placements(std::vector<Placement> placements) noexcept : vector(std::move(placements)) {}
};

/// Where one rank's part lies in the whole tensor.
struct ShardRegion {
  Shape offset{};  ///< The indices of its first element.
  Shape shape{};

  friend bool operator==(const ShardRegion&, const ShardRegion&) = default;
};

/// The shape and dtype of a whole tensor, and its placements.
class TUTTI_API DistSpec {
 public:
  /// No elements and no placements.
  DistSpec() = default;

  /// Throws if a `Shard` is of no dimension of `shape`, or if the order of reducing would change the value, as with
  /// `Partial`s of different reductions or several integer averages.
  DistSpec(const Shape& shape, DType dtype, Placements placements);

  /// The shape and the dtype of the whole tensor, not of a part.
  [[nodiscard]] const Shape& shape() const noexcept { return shape_; }
  [[nodiscard]] DType dtype() const noexcept { return dtype_; }
  /// No `Shard` among them counts from the end.
  [[nodiscard]] const Placements& placements() const noexcept { return placements_; }
  /// The bytes in the whole tensor.
  [[nodiscard]] std::int64_t nbytes() const;

  /// The part of the rank at `coordinate` in a mesh of `mesh_shape`.
  [[nodiscard]] ShardRegion region_at(std::span<const std::int64_t> mesh_shape, std::span<const int> coordinate) const;

  friend bool operator==(const DistSpec&, const DistSpec&) = default;

 private:
  Shape shape_{0};
  DType dtype_ = DType::f32;
  Placements placements_;
};

/// Exactly `count` views: the parts that `Shard{dim}` gives to that many ranks. Here and in the next, more than
/// `Tensor::max_views` are `errc::exhausted`.
TUTTI_API std::vector<Tensor> split_into_shards(const Tensor& tensor, std::int64_t dim, int count);

/// `shards`, of which there is at least one, followed by `count` that are like the first but empty in `dim`.
TUTTI_API std::vector<Tensor> fill_empty_shards(std::vector<Tensor> shards, std::int64_t dim, int count);

/// A copy with `count` entries of zeros at the end of `dim`, or `tensor` itself if `count` is 0.
TUTTI_API Tensor pad_tensor(const Tensor& tensor, std::int64_t dim, std::int64_t count);

/// A view without the last `count` entries of `dim`.
TUTTI_API Tensor unpad_tensor(const Tensor& tensor, std::int64_t dim, std::int64_t count);

/// "Shard(0)", "Replicate" or "Partial(sum)".
TUTTI_API std::string to_string(Placement placement);
/// "[Shard(0), Replicate]".
TUTTI_API std::string to_string(const Placements& placements);
/// "f32 [8, 4] as [Shard(0), Replicate]".
TUTTI_API std::string to_string(const DistSpec& spec);

}  // namespace tutti

template <>
struct fmt::formatter<tutti::Placement> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::Placements> : tutti::detail::Formatter {};
template <>
struct fmt::formatter<tutti::DistSpec> : tutti::detail::Formatter {};
