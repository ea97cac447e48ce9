#include "engine/gpu_order.hpp"

#include "engine/gpu_calls.hpp"

namespace tutti::runtime {

void GpuOrder::remove(GpuCall& call) noexcept {
  call.unlink();
  if (std::exchange(call.is_under_way, false)) --under_way_;
  if (!line_.empty()) engine_.defer(*this);
}

/// Returns whether the first call in line could leave it.
bool GpuOrder::pass_first() {
  GpuCall& first = line_.front();
  Communicator& group = *first.group;
  if (first.order == LaunchOrder::agreed) {
    first.unlink();
    first.is_under_way = true;
    ++under_way_;
    if (!first.operation->is_waiting_for_input()) group.on_inputs_ready(*first.operation);
    return true;
  }
  if (under_way_ > 0) return false;
  std::vector<Operation*> batch;
  for (const GpuCall& call : line_) {
    if (call.batch != first.batch) break;
    if (call.order == LaunchOrder::agreed) continue;
    if (!group.gpu_calls().can_launch(*call.operation)) return false;
    batch.push_back(call.operation);
  }
  for (const Operation* operation : batch) operation->gpu->unlink();
  group.gpu_calls().launch(std::move(batch));
  return true;
}

void GpuOrder::run_deferred() {
  while (!slots_.empty() && slots_.begin()->second) slots_.extract(slots_.begin()).mapped()();
  while (!line_.empty() && pass_first()) {
  }
}

GpuOrder::Slot GpuOrder::bid(std::uint64_t context) {
  return slots_.try_emplace({++latest_time_, context}).first->first;
}

GpuOrder::Slot GpuOrder::settle(Slot bid, std::uint64_t time, std::function<void()> launch) {
  withdraw(bid);
  latest_time_ = std::max(latest_time_, time);
  return slots_.try_emplace({time, bid.second}, std::move(launch)).first->first;
}

void GpuOrder::withdraw(Slot slot) {
  slots_.erase(slot);
  engine_.defer(*this);
}

}  // namespace tutti::runtime
