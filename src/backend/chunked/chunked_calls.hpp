#pragma once

#include <tutti/backend.hpp>

#include "backend/chunked/dense_blocks.hpp"
#include "backend/chunked/steps.hpp"

namespace tutti::chunked {

/// What a library of collectives can be given.
struct Library {
  std::int64_t chunk_bytes;  ///< About the most that a rank sends in one step.
  /// Whether an all_reduce must be in place on all ranks if it is on any. It then always is.
  bool reduces_in_place = false;
  /// Whether it should do a reduction of this size itself, which must then give what Tutti defines. Empty means
  /// always. It is not asked about halves or custom reductions.
  std::function<bool(DType, ReduceOp, std::size_t bytes)> reduces{};
};

/// Composes any call from a library's collectives, each on a chunk of bounded size. That keeps counts within an `int`,
/// and bounds the scratch memory and the time that an abort takes. Every rank gets the same series of steps.
class ChunkedCalls {
 public:
  ChunkedCalls(Library library, int rank, int size) noexcept : library_(std::move(library)), rank_(rank), size_(size) {}

  /// The steps of `call`, which must outlive them. Those of one call must have ended before the next's begin.
  /// If it `is_staged`, they get scratch memory in place of the call's. The ranks may differ in that only for
  /// `all_reduce`, `reduce` and `broadcast`.
  [[nodiscard]] Steps steps_of(const Collective& call, bool is_staged = false);

 private:
  Steps barrier() const;
  Steps broadcast(const Collective& call);
  Steps move_shares(const Collective& call, Ranges sends, Ranges receives);
  Steps reduce(const Collective& call);
  Steps reduce_in_library(const Collective& call, Range range);
  Steps compose_reduction(const Collective& call, Range range);
  Steps reduce_shares(const Collective& call, Ranges shares);
  Steps scan(const Collective& call);

  /// Each rank's operands for one part of a chunk, on their way to the rank that owns that part.
  struct Operands {
    [[nodiscard]] Step exchange() const noexcept {
      return {.kind = CallKind::all_to_all, .input = &sent, .output = &received};
    }

    Blocks sent;
    Blocks received;
    std::vector<const std::byte*> sources;  ///< In rank order, once they have been exchanged.
  };
  Operands operands_for(const Collective& call, Ranges parts);
  /// This rank's input, after any multiplication.
  Blocks contributions(const Collective& call, const Ranges& ranges);
  /// As `contributions`, for a dtype that is its own accumulator, in `place`.
  static void contribute_at(const Collective& call, Range range, std::byte* place);
  [[nodiscard]] bool suits_library(const Collective& call, Range range) const;
  [[nodiscard]] bool gets_result(const Collective& call) const noexcept {
    return call.kind == CallKind::all_reduce || rank_ == call.root;
  }

  /// `range` cut into a part for each rank, with no struct divided.
  [[nodiscard]] Ranges parts_of(const Collective& call, Range range) const;
  /// Each rank's share of the input or the output of `call`, end to end. Empty `counts` stand for equal shares.
  [[nodiscard]] Ranges shares(const Collective& call, const std::vector<std::int64_t>& counts) const;
  /// Shares of `count` elements for `rank`, and none for the others.
  [[nodiscard]] Ranges only(int rank, std::int64_t count) const;
  /// The most that goes from one rank to another in a chunk in which all may send to all.
  [[nodiscard]] std::int64_t share_bytes() const noexcept;

  const Library library_;
  const int rank_;
  const int size_;
  bool is_staged_ = false;
  Scratch input_;
  Scratch output_;
  Scratch products_;
  Scratch received_;
  Scratch results_;
};

}  // namespace tutti::chunked
