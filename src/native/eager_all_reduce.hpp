#pragma once

#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"
#include "native/transfer.hpp"

namespace tutti::native {

/// The user's one-round `all_reduce` of dense memory in a flat group, written out by hand. It sends the same frames as
/// its schedule would, so each rank may choose either.
struct EagerAllReduce {
  /// Sends the input to every peer in its open frame. Returns false, having done nothing, if one of them lacks the
  /// credit or the room.
  [[nodiscard]] bool send() const noexcept {
    for (Endpoint* peer : group->peers) {
      if (!peer->has_credit(bytes) || peer->reserve(bytes) == nullptr) return false;
    }
    for (Endpoint* peer : group->peers) {
      kernels::copy(input, peer->reserved_payload(), bytes, kernels::Locality::local);
      peer->commit(bytes, [this](Header& open) {
        open.address(FrameType::open_with_data, Space::collective, transfer->id, group->context, key);
        open.signature = signature;
      });
    }
    return true;
  }

  /// Sends it once every peer has made the call, which takes no credit. Returns a peer without room, having done
  /// nothing, or else null.
  [[nodiscard]] Endpoint* send_late() const noexcept {
    for (Endpoint* peer : group->peers) {
      if (peer->reserve(bytes) == nullptr) return peer;
    }
    for (const PeerState& link : transfer->links) {
      kernels::copy(input, link.peer->reserved_payload(), bytes, kernels::Locality::local);
      link.peer->commit(transfer->header(FrameType::data, link.remote, 0), bytes);
    }
    return nullptr;
  }

  /// Whether a frame is what `send` gives for the same call.
  [[nodiscard]] bool is_like(const Header& header, std::size_t payload_bytes) const noexcept {
    return header.type() == FrameType::open_with_data && header.space() == Space::collective &&
           header.note_bytes == 0 && header.context == group->context && header.key == key &&
           header.signature == signature && payload_bytes == bytes;
  }

  /// `sources` has every other rank's input, by rank.
  void reduce(std::span<const std::byte*> sources) const noexcept {
    sources[group->rank] = input;
    kernels::reduce({.op = signature.op,
                     .source_dtype = signature.dtype,
                     .sink_dtype = signature.dtype,
                     .divisor = static_cast<int>(sources.size())},
                    sources, std::span(&output, 1), signature.count);
  }

  /// The call of `transfer`, which is a short reduction unless `input` or `output` is null.
  static EagerAllReduce of(Transfer& transfer) noexcept {
    const Call& call = *transfer.request.call;
    const Collective& moved = call.collective;
    return {.group = transfer.request.group,
            .signature = call.signature,
            .key = call.key,
            .input = moved.input.dense(0, moved.count),
            .output = moved.output.dense(0, moved.count),
            .bytes = moved.count * size_of(moved.dtype),
            .transfer = &transfer};
  }

  GroupView* group;
  Signature signature;
  std::uint64_t key;
  const std::byte* input;
  std::byte* output;
  std::size_t bytes;
  Transfer* transfer;  ///< A peer that runs the schedule addresses its data to this.
};

}  // namespace tutti::native
