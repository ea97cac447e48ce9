#pragma once

#include <tutti/backend.hpp>

#include "backend/gloo/dense_blocks.hpp"
#include "backend/gloo/group_connections.hpp"

namespace tutti::gloo_backend {

/// About the most that a rank sends in one chunk of a call.
inline constexpr std::int64_t chunk_bytes = 4 << 20;

/// Runs a call as a series of Gloo collectives, each on a chunk of bounded size. Gloo cannot be stopped within a copy
/// or a flowing transfer, and its I/O thread serves no other group meanwhile, so this bounds the time that an abort
/// takes and that another group waits. It bounds the scratch memory too.
class ChunkedCalls {
 public:
  ChunkedCalls(const GroupConnections& connections, int rank, int size) noexcept
      : connections_(connections), rank_(rank), size_(size) {}

  /// Blocks until `call` is over on this rank. Throws what `GroupConnections` and Gloo throw.
  void run(const Collective& call);

 private:
  // Each of these runs all of a call's chunks.
  void move_shares(const Collective& call, const Ranges& sends, const Ranges& receives);
  void reduce_shares(const Collective& call, const Ranges& shares);
  void broadcast(const Collective& call);
  void reduce(const Collective& call);

  // Each of these reduces one chunk.
  void reduce_by_ring(const Collective& call, Range range, std::byte* output);
  void reduce_by_owners(const Collective& call, Range range, std::byte* output);
  void reduce_own_part(const Collective& call, const Ranges& parts, std::byte* output);

  /// This rank's operands: the input, after any multiplication.
  collectives::Blocks operands(const Collective& call, const Ranges& ranges);

  /// Each rank's share of the input or the output of `call`, end to end. Empty `counts` stand for equal shares.
  [[nodiscard]] Ranges shares(const Collective& call, const std::vector<std::int64_t>& counts) const;
  /// Shares of `count` elements for `rank`, and none for the others.
  [[nodiscard]] Ranges only(int rank, std::int64_t count) const;
  /// The most elements that go from one rank to another in a chunk in which all may send to all.
  [[nodiscard]] std::int64_t share_step(DType dtype) const noexcept;

  const GroupConnections& connections_;
  int rank_;
  int size_;
  Scratch input_;
  Scratch output_;
  Scratch products_;
  Scratch received_;
};

}  // namespace tutti::gloo_backend
