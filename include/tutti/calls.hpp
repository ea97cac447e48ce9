#pragma once

#include <tutti/arguments.hpp>
#include <tutti/options.hpp>

namespace tutti {

namespace detail {
struct Access;
struct GroupCore;
class BatchState;
}  // namespace detail

/// As the source of a receive: whichever rank sends first.
inline constexpr int any_source = -1;

/// What a receive got.
struct Received {
  int source = 0;          ///< The rank that sent it.
  std::int64_t count = 0;  ///< Elements, or structs. A message may be shorter than its buffer.
};

/// What a receive of any tag got.
struct ReceivedWithTag {
  int source = 0;
  std::int64_t count = 0;
  std::int64_t tag = 0;
};

/// The in-place calls, which `Group` and `Batch` share. As in c10d, outputs come first. Ranks are the group's.
///
/// Matching:  every member makes the same collectives in the same order, for each key. They are compared, and differ
///            if their kind, dtype, counts, root or reduction do. Shapes and strides are each rank's own affair.
/// Lifetime:  the tensors are the call's until it has finished; see `Async`.
/// Refusal:   a bad argument throws from the call. The group stays usable if every rank's call was refused.
/// Failure:   the output is then unspecified, and the group has failed on every rank.
class TUTTI_API Calls {
 public:
  /// Replaces `tensor` on every rank with the reduction of all ranks'.
  Work all_reduce(const Output& tensor, const ReduceOptions& options = {}) const;

  /// Replaces `tensor` at `root` with the reduction of all ranks'. Other ranks' tensors are only read.
  Work reduce(const Output& tensor, int root, const ReduceOptions& options = {}) const;

  /// Replaces `tensor` with the reduction of those of the ranks up to this one, which it includes.
  Work scan(const Output& tensor, const ReduceOptions& options = {}) const;

  /// As `scan`, without this rank's own. Rank 0 gets the reduction's identity, or keeps its tensor if that is custom.
  Work exclusive_scan(const Output& tensor, const ReduceOptions& options = {}) const;

  /// Replaces `tensor` with the root's.
  Work broadcast(const Output& tensor, int root, const CallOptions& options = {}) const;

  /// Fills `output` with every rank's `input`. It is a list with a tensor per rank, whose sizes may differ, or one
  /// tensor that holds them end to end.
  Work all_gather(const Outputs& output, const Input& input, const AllGatherOptions& options = {}) const;

  /// Reduces `input`, which has a part per rank as the output of `all_gather` does, and leaves each rank its part.
  Work reduce_scatter(const Output& output, const Inputs& input, const ReduceScatterOptions& options = {}) const;

  /// As `all_gather`, with equal sizes, at `root`. Elsewhere `output` is not used, and may be `{}`.
  Work gather(const Outputs& output, const Input& input, int root, const CallOptions& options = {}) const;

  /// Gives each rank its part of the root's `input`. The parts are equal. Elsewhere `input` may be `{}`.
  Work scatter(const Output& output, const Inputs& input, int root, const CallOptions& options = {}) const;

  /// Sends part `r` of `input` to rank `r`, and fills part `r` of `output` from it. Each side is a list with a tensor
  /// per rank, or one tensor that is split along dimension 0.
  Work all_to_all(const Outputs& output, const Inputs& input, const AllToAllOptions& options = {}) const;

  /// Finishes once every rank has called it. It does not wait for earlier calls.
  Work barrier(const CallOptions& options = {}) const;

  /// A coalesced form makes one call for each tensor of a list, and starts them together. Dtypes may differ.
  Work all_reduce_coalesced(const Outputs& tensors, const ReduceOptions& options = {}) const;
  Work broadcast_coalesced(const Outputs& tensors, int root, const CallOptions& options = {}) const;
  Work all_gather_coalesced(const Outputs& outputs, const Inputs& inputs, const CallOptions& options = {}) const;
  Work reduce_scatter_coalesced(const Outputs& outputs, const Inputs& inputs, const ReduceOptions& options = {}) const;

  /// Sends to one rank, which may be this one. A short message may finish before it is received; a long one waits
  /// for its receive. A send that times out fails the group.
  Work send(const Input& tensor, int destination, const MessageOptions& options = {}) const;

  /// Receives from one rank or `any_source`. A message that is longer than `tensor`, or of another dtype, is a
  /// `mismatch`, which its send shares if that was still waiting. That, or timing out unmatched, leaves the group
  /// usable. Dropping the last handle of an unmatched receive on borrowed memory withdraws it.
  Async<Received> recv(const Output& tensor, int source, const MessageOptions& options = {}) const;

  /// As `recv`, for the oldest message from `source` with any tag.
  Async<ReceivedWithTag> recv_any_tag(const Output& tensor, int source, const AnyTagOptions& options = {}) const;

 protected:
  Calls() = default;
  Calls(const Calls&) = default;
  Calls(Calls&&) noexcept = default;
  Calls& operator=(const Calls&) = default;
  Calls& operator=(Calls&&) noexcept = default;
  ~Calls() = default;
  explicit Calls(std::shared_ptr<detail::GroupCore> core) noexcept : core_(std::move(core)) {}

  std::shared_ptr<detail::GroupCore> core_;
  detail::BatchState* batch_ = nullptr;  // A batch's.

 private:
  friend struct detail::Access;
};

}  // namespace tutti
