#include "runner/ordered_runner.hpp"

#include <numeric>

namespace tutti::runtime {
namespace {

constexpr std::size_t most_short_bytes = 1 << 20;

/// The lane of `call`, as `BackendInfo::lanes` describes them.
int lane_of(const Call& call, int ranks) noexcept {
  if (call.signature.counts != Counts::same) return 2;
  const Collective& data = call.collective;
  const std::vector<std::int64_t>& shares = data.input_counts.empty() ? data.output_counts : data.input_counts;
  const native::Pattern pattern = native::Pattern::of(data.kind);
  const std::int64_t equal_parts = pattern.splits_input || pattern.splits_output ? ranks : 1;
  const std::int64_t count = shares.empty() ? data.count * equal_parts : std::reduce(shares.begin(), shares.end());
  return count * size_of(data.dtype) <= most_short_bytes ? 0 : 1;
}

}  // namespace

OrderedRunner::OrderedRunner(GroupSink& group, const RunnerServices& services, BackendInfo backend, DeviceType device)
    : TransferRunner(group, services), backend_(std::move(backend)), device_(device) {
  lanes_.front() = std::make_unique<Lane>(group, services, backend_, device, 0);
}

Sequencer& OrderedRunner::sequencer_for(const Call& call) {
  const int index = std::min(lane_of(call, group_.members.size()), backend_.lanes - 1);
  if (!lanes_[index]) lanes_[index] = std::make_unique<Lane>(group_, services_, backend_, device_, index);
  return lanes_[index]->sequencer();
}

void OrderedRunner::start(Operation& operation) {
  Sequencer& sequencer = sequencer_for(operation.call);
  const bool is_ready = prepare_input(operation);
  start_transfer(operation, sequencer.enqueue(operation, is_ready), /*is_paused=*/!is_ready);
}

void OrderedRunner::on_matched(Operation& operation) {
  release_transfer(operation);
  sequencer_for(operation.call).on_matched(operation);
}

std::optional<StallCause> OrderedRunner::stall_cause() const {
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    std::string cause = lane ? lane->stall_cause() : "";
    if (!cause.empty()) return StallCause{.ranks = {group_.members.rank}, .text = std::move(cause)};
  }
  return std::nullopt;
}

bool OrderedRunner::needs(MemberState /*state*/) const noexcept {
  return std::ranges::any_of(lanes_, [](const auto& lane) { return lane && lane->sequencer().needs_every_rank(); });
}

void OrderedRunner::stop(const Error& why) {
  for (const std::unique_ptr<Lane>& lane : lanes_) {
    if (lane) lane->stop(why);
  }
}

}  // namespace tutti::runtime
