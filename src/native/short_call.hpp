#pragma once

#include "native/transfer.hpp"

namespace tutti::native {

/// Who gives what to whom in a short call of one kind.
struct Pattern {
  static constexpr Pattern of(CallKind kind) noexcept {
    switch (kind) {
      case CallKind::broadcast:
      case CallKind::recv: return {.is_from_root = true};
      case CallKind::reduce:
      case CallKind::send: return {.is_to_root = true};
      case CallKind::all_gather: return {.splits_output = true};
      case CallKind::reduce_scatter: return {.splits_input = true};
      case CallKind::all_to_all: return {.splits_input = true, .splits_output = true};
      case CallKind::gather: return {.is_to_root = true, .splits_output = true};
      case CallKind::scatter: return {.is_from_root = true, .splits_input = true};
      default: return {};
    }
  }

  bool is_from_root = false;
  bool is_to_root = false;
  bool splits_input = false;   ///< The input has a part for each rank. Otherwise each gets all of it.
  bool splits_output = false;  ///< The output has a part from each rank. Otherwise each gives all of it.
};

struct Ready;

/// A call whose announcements carry all its data, in one round within a host. It has what a `Call` has, less all that
/// such a call never needs. Its memory is dense, its shares are equal, and its reduction is built in.
struct ShortCall : Hook<Ready> {
  /// Beyond this, data that is not summed by every rank gains more from a schedule, which can lend it.
  static constexpr std::size_t max_moved_bytes = 64 << 10;

  /// Whether `call`, which has dense memory and needs nothing but its `Collective`, is short in `group`. A receive is,
  /// until its message turns out not to be.
  static bool suits(const Call& call, const GroupView& group) noexcept {
    const Collective& data = call.collective;
    if (!data.input_counts.empty() || !data.output_counts.empty() || data.reduction.op() >= ReduceOp::premul_sum) {
      return false;
    }
    if (is_scan(data.kind)) return false;
    if (data.kind == CallKind::barrier) return group.short_bytes > 0;
    if (data.kind == CallKind::recv) return group.short_bytes > 0 && data.root >= 0;
    const std::size_t bytes = data.count * size_of(data.dtype);
    return bytes > 0 && bytes <= group.short_bytes && (bytes <= max_moved_bytes || data.kind == CallKind::all_reduce);
  }

  ShortCall(GroupView& members, Call&& call) noexcept
      : group(members),
        signature(call.signature),
        key(call.key),
        root(call.collective.root),
        pattern(Pattern::of(call.signature.kind)),
        is_in_place(call.collective.is_in_place),
        count(call.collective.count),
        part_bytes(count * size_of(signature.dtype)),
        input(std::move(call.collective.input)),
        output(std::move(call.collective.output)) {
    if (call.shape) shape = *call.shape;
  }

  /// Moves the description back into a `Call`.
  void move_to(Call& call) noexcept {
    call.collective = {.kind = signature.kind,
                       .dtype = signature.dtype,
                       .reduction = signature.op,
                       .root = root,
                       .count = count,
                       .input = std::move(input),
                       .output = std::move(output),
                       .is_in_place = is_in_place};
    call.signature = signature;
    call.key = key;
    call.shape = shape;
  }

  [[nodiscard]] MatchSpace space() const noexcept {
    return is_point_to_point(signature.kind) ? MatchSpace::message : MatchSpace::collective;
  }
  /// As `Operation::bytes`.
  [[nodiscard]] std::uint64_t bytes() const noexcept {
    const bool is_receive = signature.kind == CallKind::recv;
    return (is_receive ? count : std::max(input.count(), output.count())) * size_of(signature.dtype);
  }
  /// How many bytes one rank gives another.
  [[nodiscard]] std::size_t bytes_between(int from, int to) const noexcept {
    return (pattern.is_from_root && from != root) || (pattern.is_to_root && to != root) ? 0 : part_bytes;
  }
  [[nodiscard]] const std::byte* input_for(int rank) const noexcept {
    return input.dense(pattern.splits_input ? rank * count : 0, count);
  }
  [[nodiscard]] std::byte* output_from(int rank) const noexcept {
    return output.dense(pattern.splits_output ? rank * count : 0, count);
  }

  GroupView& group;
  const Signature signature;
  const std::uint64_t key;
  const int root;  ///< Or the other rank of a message.
  const Pattern pattern;
  const bool is_in_place;
  std::int64_t count;  ///< The elements in one rank's part. Once a receive is ready, those in its message.
  const std::size_t part_bytes;
  FlatTensors input;
  FlatTensors output;
  std::optional<Shape> shape;

  // Once it has started.

  Transfer* transfer = nullptr;  ///< What it would go on as. A peer that runs the schedule addresses its data to this.
  int awaited = 0;               ///< How many announcements are still to come.
  std::uint32_t count_checksum = 0;
  std::size_t copied_early = 0;  ///< The bytes of a message that were copied while its sender was still writing.
  List<RecvFrame> frames;        ///< The announcements that have come before the last.
};

/// A short call's wait for one peer's announcement.
struct ShortLink : Hook<> {
  ShortCall* call = nullptr;
  int rank = 0;
};

}  // namespace tutti::native
