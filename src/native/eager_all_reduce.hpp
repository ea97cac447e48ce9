#pragma once

#include "kernels/copy.hpp"
#include "kernels/reduce.hpp"
#include "native/endpoint_table.hpp"
#include "native/transfer.hpp"

namespace tutti::native {

/// Sets the `short_bytes` and `peers` of `group`.
void prepare_short_calls(GroupView& group, EndpointTable& endpoints);

/// The user's one-round `all_reduce` of dense memory in a flat group, written out by hand. It sends the same frames as
/// its schedule would, so each rank may choose either.
struct EagerAllReduce {
  /// Whether the call is short enough to run this way. It must be, before any other function here is called.
  [[nodiscard]] bool is_short(EndpointTable& endpoints) const {
    if (!group->short_bytes) [[unlikely]] {
      prepare_short_calls(*group, endpoints);
    }
    return bytes > 0 && bytes <= *group->short_bytes;
  }

  /// Sends the input to every peer in an eager frame. Returns false, having done nothing, if one of them lacks the
  /// credit or the room.
  [[nodiscard]] bool send() const noexcept {
    for (Endpoint* peer : group->peers) {
      if (!peer->has_credit(bytes) || peer->reserve(bytes) == nullptr) return false;
    }
    for (Endpoint* peer : group->peers) {
      kernels::copy(input, peer->reserved_payload(), bytes, kernels::Locality::local);
      peer->commit(bytes, [this](Header& announcement) {
        announcement.address(FrameType::eager, MatchSpace::collective, transfer->id, group->context, key);
        announcement.signature = signature;
      });
    }
    return true;
  }

  /// Sends the input once every peer has made the call, which takes no credit. Returns a peer without room, having done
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
  [[nodiscard]] bool matches(const Header& header, std::size_t payload_bytes) const noexcept {
    return header.type() == FrameType::eager && header.space() == MatchSpace::collective &&
           header.extension_bytes == 0 && header.context == group->context && header.key == key &&
           header.signature == signature && payload_bytes == bytes;
  }

  /// Writes the output. `sources` has every other rank's input, by rank.
  void reduce(std::span<const std::byte*> sources) const noexcept {
    sources[group->rank] = input;
    kernels::reduce({.op = signature.op,
                     .source_dtype = signature.dtype,
                     .sink_dtype = signature.dtype,
                     .divisor = static_cast<int>(sources.size())},
                    sources, std::span(&output, 1), signature.count);
  }

  /// The call of `transfer`, whose `input` or `output` is null if that memory is not dense.
  static EagerAllReduce of(Transfer& transfer) noexcept {
    const Call& call = *transfer.request.call;
    const Collective& payload = call.collective;
    return {.group = transfer.request.group,
            .signature = call.signature,
            .key = call.key,
            .input = payload.input.dense(0, payload.count),
            .output = payload.output.dense(0, payload.count),
            .bytes = payload.count * size_of(payload.dtype),
            .transfer = &transfer};
  }

  GroupView* group;
  Signature signature;
  std::uint64_t key;
  const std::byte* input;
  std::byte* output;
  std::size_t bytes;
  Transfer* transfer;  ///< A peer that runs the schedule addresses its data to this transfer.
};

}  // namespace tutti::native
