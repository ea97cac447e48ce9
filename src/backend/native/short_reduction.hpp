#pragma once

#include "backend/native/transfer.hpp"
#include "kernels/reduce.hpp"

/// The one-round `all_reduce` of plain memory, written out by hand. It sends the same frames as its schedule would,
/// so each rank may choose either, and it saves a quarter of the instructions of a short call.
namespace tutti::native::short_reduction {

/// Sends the input to every peer in its open frame. Returns false, having done nothing, if the call is not of this
/// kind or some peer lacks the credit or the room.
inline bool start(Transfer& transfer, std::size_t max_bytes) noexcept {
  const Collective& call = *transfer.request.moved;
  const std::size_t bytes = call.count * size_of(call.dtype);
  if (call.kind != CallKind::all_reduce || call.reduction.op() >= ReduceOp::premul_sum) return false;
  if (bytes == 0 || bytes > std::min(max_bytes, transport::tcp::StreamChannel::max_short_bytes)) return false;
  const std::byte* input = call.input.dense(0, call.count);
  if (input == nullptr || call.output.dense(0, call.count) == nullptr) return false;
  for (Link& link : transfer.links) {
    link.room = link.peer->has_credit(bytes) ? link.peer->reserve(bytes) : nullptr;
    if (link.room == nullptr) return false;
  }
  for (Link& link : transfer.links) {
    std::memcpy(link.room, input, bytes);
    link.peer->commit(bytes, [&](Header& open) {
      transfer.address(open, FrameType::open_with_data, transfer.id, transfer.request.call->key);
      open.signature = transfer.request.call->signature;
    });
    link.mark = link.peer->mark();
  }
  transfer.unfinished = 1;
  return transfer.is_short = true;
}

/// Reduces, if every peer's input has come. `sources` is only scratch space.
inline void try_finish(Transfer& transfer, std::vector<const std::byte*>& sources) {
  const Collective& call = *transfer.request.moved;
  const int rank = transfer.group().rank;
  sources.resize(transfer.links.size() + 1);
  sources[rank] = call.input.dense(0, call.count);
  for (const Link& link : transfer.links) {
    const List<Parcel>& parcels = link.streams.front().parcels;
    if (parcels.empty()) return;
    sources[link.rank] = link.checked_data(parcels.front(), call.count * size_of(call.dtype));
  }
  std::byte* const output = call.output.dense(0, call.count);
  kernels::reduce({.op = call.reduction.op(),
                   .source_dtype = call.dtype,
                   .sink_dtype = call.dtype,
                   .divisor = static_cast<int>(sources.size())},
                  sources, std::span(&output, 1), call.count);
  transfer.unfinished = 0;  // Releasing the transfer gives the parcels back.
}

}  // namespace tutti::native::short_reduction
