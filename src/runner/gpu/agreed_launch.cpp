#include "runner/gpu/agreed_launch.hpp"

namespace tutti::runtime {

void AgreedLaunch::launch(const Collective& fused, const std::vector<Operation*>& calls) {
  fused_ = &fused;
  calls_ = &calls;
  done_ = sequencer_.done_from_any_thread();
  connection_.when_connected([this] { propose(); });
}

void AgreedLaunch::abort_launch() noexcept {
  if (!done_) return;
  proposals_.cancel_all();
  if (timestamp_) order_.withdraw(*timestamp_);
  std::exchange(done_, nullptr)(group_.failure()->error);
}

bool AgreedLaunch::confirm(const std::vector<Operation*>& calls) {
  if (!group_.failure()) confirmer_.on_collectives_ended(calls);
  return true;
}

void AgreedLaunch::propose() {
  timestamp_ = order_.propose(group_.members.context);
  proposals_.all_reduce(timestamp_->first, ReduceOp::max, [this, own = *timestamp_](std::uint64_t time) {
    timestamp_ = order_.decide(own, time, [this] { submit(); });
  });
}

void AgreedLaunch::submit() {
  timestamp_.reset();
  const auto append = [](auto& all, const auto& more) { all.insert(all.end(), more.begin(), more.end()); };
  operands_ = std::make_shared<GpuOperands>();
  for (const Operation* operation : *calls_) {
    const GpuOperands& own = gpu_call_of(*operation).operands;
    append(operands_->inputs, own.inputs);
    append(operands_->outputs, own.outputs);
    append(operands_->ready, own.ready);
    operands_->copies_input |= own.copies_input || (calls_->size() > 1 && !fused_->is_in_place);
  }
  const auto on_end = [this, done = std::exchange(done_, nullptr)](const std::optional<Error>& error) {
    group_.scheduler.destroy_after_unlock(std::move(operands_));
    done(error);
  };
  connection_.submit(*calls_, {{.collective = fused_, .operands = operands_.get()}}, on_end);
}

}  // namespace tutti::runtime
