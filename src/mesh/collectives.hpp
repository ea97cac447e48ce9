#pragma once

#include <tutti/mesh_collectives.hpp>

#include "base/shortage.hpp"

namespace tutti {
class Draft;
}  // namespace tutti

namespace tutti::mesh {

/// The collectives that change a placement along one dimension of a mesh. Each starts at once, whether its input is
/// ready or not, and gives a new tensor. Shards go as they are, without padding.
///
/// `whole` is the shape of what the ranks of the line have together.
struct Line {
  [[nodiscard]] AsyncTensor broadcast(const AsyncTensor& input, int root) const;
  [[nodiscard]] AsyncTensor scatter(const AsyncTensor& input, int dim, int root) const;
  [[nodiscard]] AsyncTensor all_gather(const AsyncTensor& input, const Shape& whole, int dim) const;
  [[nodiscard]] AsyncTensor all_reduce(const AsyncTensor& input, ReduceOp op) const;
  [[nodiscard]] AsyncTensor reduce_scatter(const AsyncTensor& input, ReduceOp op, int dim) const;
  [[nodiscard]] AsyncTensor all_to_all(const AsyncTensor& input, const Shape& whole, int from_dim, int to_dim) const;

  /// A view of this rank's shard. It is no call.
  [[nodiscard]] AsyncTensor own_shard(const AsyncTensor& input, int dim) const;
  /// This rank's part of values that reduce to `input`, which every rank has. It is no call.
  [[nodiscard]] AsyncTensor own_term(const AsyncTensor& input, ReduceOp op) const;
  /// A contiguous copy, made by the engine so that it does not block. The other ranks take no part.
  [[nodiscard]] AsyncTensor copy(const AsyncTensor& input) const;

  /// Starts the call that `describe` fills in.
  Work start(CallKind kind, const std::function<void(Draft&)>& describe) const;

  const Group& group;
  const char* name;  ///< Of the public call.
  const CallOptions& options;
  std::uint64_t digest = 0;  ///< Of what the ranks must agree on, beyond the counts.
};

/// Call it in a `catch` block. Rethrows an `Error` with `name` in front, once the refused call has taken its place in
/// each of `groups`, so that ranks whose call was sound get a mismatch and do not wait.
[[noreturn]] void refuse_in(std::span<const Group> groups, const char* name, const CallOptions& options);

/// Returns `start()`, which starts the steps of one public call in `groups`. If memory runs out on the way, the call is
/// refused in each of them, or the steps that were left out would be matched with those of a later call.
template <class Start>
auto start_steps(std::span<const Group> groups, const char* name, const CallOptions& options, const Start& start) {
  try {
    return reporting_shortage(start);
  } catch (const Error& error) {
    if (error.code() != errc::exhausted) throw;
    refuse_in(groups, name, options);
  }
}

inline AsyncTensor as_async(const Input& input) { return {Work({input.producer()}), input.unfinished()}; }

}  // namespace tutti::mesh
