#pragma once

#include <tutti/mesh_collectives.hpp>

#include "base/shortage.hpp"

namespace tutti {
class CallBuilder;
}  // namespace tutti

namespace tutti::mesh {

/// The collectives that change a placement along one dimension of a mesh. Each starts at once, whether its input is
/// ready or not, and gives a new tensor. Shards go as they are, without padding.
///
/// `whole` is the shape of what the ranks of the group have together.
struct DimGroup {
  [[nodiscard]] AsyncTensor broadcast(const AsyncTensor& input, int root) const;
  [[nodiscard]] AsyncTensor scatter(const AsyncTensor& input, int dim, int root) const;
  [[nodiscard]] AsyncTensor all_gather(const AsyncTensor& input, const Shape& whole, int dim) const;
  [[nodiscard]] AsyncTensor all_reduce(const AsyncTensor& input, ReduceOp op) const;
  [[nodiscard]] AsyncTensor reduce_scatter(const AsyncTensor& input, ReduceOp op, int dim) const;
  [[nodiscard]] AsyncTensor all_to_all(const AsyncTensor& input, const Shape& whole, int from_dim, int to_dim) const;

  /// These two write to `output`, which the first returns. `input` may lie within it.
  [[nodiscard]] AsyncTensor all_gather_into(const AsyncTensor& output, const AsyncTensor& input, int dim) const;
  [[nodiscard]] Work copy_into(const AsyncTensor& output, const AsyncTensor& input) const;

  /// A view of this rank's shard. Nothing is communicated.
  [[nodiscard]] AsyncTensor own_shard(const AsyncTensor& input, int dim) const;
  /// This rank's part of values that reduce to `input`, which every rank has. Nothing is communicated.
  [[nodiscard]] AsyncTensor own_term(const AsyncTensor& input, ReduceOp op) const;
  /// A contiguous copy, made by the world so that it does not block. The other ranks take no part.
  [[nodiscard]] AsyncTensor copy(const AsyncTensor& input) const;

  /// Starts the call that `describe` fills in.
  Work start(CallKind kind, const std::function<void(CallBuilder&)>& describe) const;

  const Group& group;
  const char* name;  ///< The public call's name, for errors.
  const CallOptions& options;
  std::uint64_t digest = 0;              ///< A hash of what the ranks must agree on, beyond the counts.
  std::vector<Work>* started = nullptr;  ///< If not null, gets a handle of each call that is started.
};

/// Rethrows the `Error` that is being handled, with `name` in front, once the refused call has taken its place in each
/// of `groups`, so that ranks whose call was sound get a mismatch and do not wait.
[[noreturn]] void refuse_in(std::span<const Group> groups, const char* name, const CallOptions& options);

/// Fails each of `groups` on every rank with `error`, which is this rank's fault and which its caller is told of.
void fail_groups(std::span<const Group> groups, const Error& error);

/// Returns `start(started)`, which starts the steps of one public call in `groups` and lists them in `started`.
/// If memory runs out after the first, the groups fail, or a later call would be matched with the steps that are
/// missing. The list keeps the steps from being dropped before then, which would be reported as the cause.
template <class Start>
auto start_steps(std::span<const Group> groups, const char* name, const CallOptions& options, const Start& start) {
  std::vector<Work> started;
  try {
    return reporting_shortage([&] { return start(started); });
  } catch (const Error& error) {
    if (error.code() != errc::exhausted) throw;
    if (started.empty()) refuse_in(groups, name, options);
    fail_groups(groups, error);
    throw;
  }
}

inline AsyncTensor as_async(const Input& input) { return {Work({input.producer()}), input.unfinished()}; }

}  // namespace tutti::mesh
