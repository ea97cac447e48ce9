#include "native/loans.hpp"

#include <fmt/format.h>

namespace tutti::native::loans {
namespace {

using transport::shm::Lease;
using transport::shm::Loan;

Loan loan_in(const RecvFrame& frame) noexcept {
  Loan loan{};
  std::memcpy(&loan, frame.extension().data(), std::min(sizeof loan, frame.extension().size()));
  return loan;
}

}  // namespace

std::optional<Loan> find(Transfer& transfer, transport::shm::Arena& arena, std::span<const std::byte> chunk) {
  const auto held = std::ranges::find_if(transfer.leases, [&](const Lease& lease) { return lease.covers(chunk); });
  if (held != transfer.leases.end()) return held->loan_of(chunk.data());
  std::optional<Lease> lease = arena.lease(chunk);
  if (!lease) return std::nullopt;
  return transfer.leases.emplace_back(std::move(*lease)).loan_of(chunk.data());
}

const std::byte* borrow(const PeerState& link, Flow& flow, std::size_t bytes, transport::Network& network) {
  const RecvFrame& frame = flow.frames.front();
  const Loan loan = loan_in(frame);
  if (frame.payload.size() == sizeof loan && !link.peer->capabilities().is_remote) {
    flow.borrowed = link.map(network, loan.segment);
    if (flow.borrowed->holds(loan, bytes)) return flow.borrowed->data() + loan.offset;
  }
  throw Error(errc::mismatch, fmt::format("rank {} lent a chunk that is not in its shared memory", link.rank),
              {link.rank});
}

bool has_held(const Flow& flow) noexcept { return flow.borrowed->is_leased(loan_in(flow.frames.front())); }

}  // namespace tutti::native::loans
