#include "runner/gpu/gpu_order.hpp"

#include <algorithm>

namespace tutti::runtime {

void GpuOrder::remove(GpuCall& call) noexcept {
  call.unlink();
  if (std::exchange(call.is_agreeing, false)) --agreeing_;
  if (!queue_.empty()) reconsider();
}

/// Returns whether any call could leave the queue. Those of the first batch whose order is `agreed` go before the rest
/// of it, so that a batch's collectives are ahead of its transfers on every rank.
bool GpuOrder::advance_first() {
  GpuLauncher& launcher = *queue_.front().launcher;
  std::vector<Operation*> batch;
  for (GpuCall& call : queue_) {
    if (call.batch != queue_.front().batch) break;
    if (launcher.is_held(*call.operation)) return false;
    batch.push_back(call.operation);
    if (call.order != LaunchOrder::agreed) continue;
    call.unlink();
    call.is_agreeing = true;
    ++agreeing_;
    launcher.begin_agreement(*call.operation);
    return true;
  }
  const auto can_launch = [&](const Operation* operation) { return launcher.can_launch(*operation); };
  if (agreeing_ > 0 || !std::ranges::all_of(batch, can_launch)) return false;
  for (const Operation* operation : batch) gpu_call_of(*operation).unlink();
  launcher.launch(std::move(batch));
  return true;
}

void GpuOrder::run_deferred() {
  while (!launches_.empty() && launches_.begin()->second) launches_.extract(launches_.begin()).mapped()();
  while (!queue_.empty() && advance_first()) {
  }
}

GpuOrder::Timestamp GpuOrder::propose(std::uint64_t context) {
  return launches_.try_emplace({++latest_time_, context}).first->first;
}

GpuOrder::Timestamp GpuOrder::decide(Timestamp proposal, std::uint64_t time, std::function<void()> launch) {
  withdraw(proposal);
  latest_time_ = std::max(latest_time_, time);
  return launches_.try_emplace({time, proposal.second}, std::move(launch)).first->first;
}

void GpuOrder::withdraw(Timestamp timestamp) {
  launches_.erase(timestamp);
  reconsider();
}

}  // namespace tutti::runtime
