#include "native/exposure.hpp"

#include <fmt/format.h>

#include "native/loans.hpp"
#include "native/thresholds.hpp"

namespace tutti::native::exposure {
namespace {

using transport::shm::Segment;

bool is_broadcast_root(const Transfer& transfer) noexcept {
  const Collective& payload = *transfer.request.payload;
  return payload.kind == CallKind::broadcast && payload.root == transfer.group().rank;
}

/// Whether the call has a schedule in which peers write to outputs.
bool has_mapped_schedule(const Transfer& transfer) noexcept {
  const Collective& payload = *transfer.request.payload;
  const auto is_long = [&](std::int64_t count) { return count * size_of(payload.dtype) >= min_written_bytes; };
  switch (payload.kind) {
    case CallKind::all_reduce: return payload.is_in_place && payload.reduction.op() != ReduceOp::premul_sum;
    case CallKind::broadcast: return is_long(payload.count);
    // A send that has not begun with a chunk can still change its schedule.
    case CallKind::recv: return is_long(transfer.envelope.count) && transfer.links.front().flows.front().arrived == 0;
    default: return false;
  }
}

/// The root of a broadcast exposes nothing, since other calls may be reading its input too. It offers an empty segment
/// if it can lend that input.
std::optional<Segment> find_offer(Transfer& transfer, const EndpointTable& endpoints) {
  const Collective& payload = *transfer.request.payload;
  const std::size_t bytes = payload.count * size_of(payload.dtype);
  if (bytes < min_mapped_bytes || transfer.links.empty() || transfer.group().spans_hosts ||
      !has_mapped_schedule(transfer)) {
    return std::nullopt;
  }
  const std::byte* data = (is_broadcast_root(transfer) ? payload.input : payload.output).dense(0, payload.count);
  if (data == nullptr) return std::nullopt;
  if (is_broadcast_root(transfer)) {
    return loans::find(transfer, endpoints.network().arena(), {data, bytes}) ? std::optional(Segment{}) : std::nullopt;
  }
  return payload.output.is_borrowed() ? std::nullopt : find_mappable(transfer.group(), endpoints, data, bytes);
}

}  // namespace

std::optional<Segment> find_mappable(const GroupView& group, const EndpointTable& endpoints, const std::byte* data,
                                     std::size_t bytes) {
  if (group.spans_hosts || bytes < mapped_bytes(group, endpoints.params())) return std::nullopt;
  return endpoints.network().arena().locate(data, bytes);
}

bool offer(Transfer& transfer, const EndpointTable& endpoints) {
  const std::optional<Segment> location = find_offer(transfer, endpoints);
  if (!location) return false;
  std::memcpy(transfer.extension.data.data(), &*location, transfer.extension.bytes = sizeof *location);
  transfer.is_exposed = !is_broadcast_root(transfer);
  return transfer.has_offered = true;
}

bool accept_offers(Transfer& transfer, transport::Network& network) {
  if (!std::ranges::all_of(transfer.links, [](const PeerState& link) { return link.location.has_value(); }))
    return false;
  const Collective& payload = *transfer.request.payload;
  if (payload.kind == CallKind::broadcast && !is_broadcast_root(transfer)) return true;
  for (PeerState& link : transfer.links) {
    if (link.location->bytes < transport::shm::page_bytes() + payload.count * size_of(payload.dtype)) {
      throw Error(errc::mismatch, fmt::format("rank {} offered a tensor that is too short", link.rank), {link.rank});
    }
    link.mapped = link.map(network, *link.location);
  }
  return true;
}

}  // namespace tutti::native::exposure
