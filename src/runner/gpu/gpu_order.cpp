#include "runner/gpu/gpu_order.hpp"

namespace tutti::runtime {

void GpuOrder::remove(GpuCall& call) noexcept {
  call.unlink();
  if (std::exchange(call.is_agreeing, false)) --agreeing_;
  if (!queue_.empty()) reconsider();
}

/// Returns whether the first call in the queue could leave it.
bool GpuOrder::advance_first() {
  GpuCall& first = queue_.front();
  GpuLauncher& launcher = *first.launcher;
  if (first.order == LaunchOrder::agreed) {
    first.unlink();
    first.is_agreeing = true;
    ++agreeing_;
    launcher.begin_agreement(*first.operation);
    return true;
  }
  if (agreeing_ > 0) return false;
  std::vector<Operation*> batch;
  for (const GpuCall& call : queue_) {
    if (call.batch != first.batch) break;
    if (call.order == LaunchOrder::agreed) continue;
    if (!launcher.can_launch(*call.operation)) return false;
    batch.push_back(call.operation);
  }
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
