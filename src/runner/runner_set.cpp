#include "runner/runner_set.hpp"

#include "backend/names.hpp"
#include "native/thresholds.hpp"
#include "runner/fake_runner.hpp"
#include "runner/gpu/gpu_runner.hpp"
#include "runner/ordered_runner.hpp"

namespace tutti::runtime {

RunnerSet::RunnerSet(GroupSink& group, const RunnerServices* services, const BackendInfo& backend,
                     const GroupState* alike)
    : group_(group), services_(services) {
  if (backend.name == fake_backend) {
    backend_ = std::make_shared<FakeRunner>(group);
    return;
  }
  native::GroupView& members = group.members;
  if (alike != nullptr) {
    native::locate_like(members, alike->members);
  } else {
    native::locate(members, services->network.hosts());
    if (!members.spans_hosts) members.short_bytes = native::small_bytes(members, services->network.params());
  }
  native_.emplace(group, *services);
  if (backend.name != native_backend)
    backend_ = std::make_shared<OrderedRunner>(group, *services, backend, DeviceType::cpu);
}

Runner& RunnerSet::gpu_runner(const Operation& operation) {
  const GpuCall& call = gpu_call_of(operation);
  if (!gpu_) gpu_ = std::make_shared<GpuRunner>(group_, *services_, call.queues.front().device, call.streams);
  return *gpu_;
}

Runner& RunnerSet::device_runner(const Operation& operation) {
  const DeviceType device = operation.call.collective.device.type;
  if (!claimed_.contains(device))
    claimed_.emplace(device, std::make_shared<OrderedRunner>(group_, *services_, *operation.device_backend, device));
  return *claimed_.at(device);
}

void RunnerSet::prepare_batch(std::span<Operation* const> operations) noexcept { GpuRunner::sign_batch(operations); }

void RunnerSet::end_gpu_batch() { gpu_->end_batch(); }

bool RunnerSet::needs(MemberState state) const noexcept {
  return (backend_ && backend_->needs(state)) || (gpu_ && gpu_->needs(state)) ||
         std::ranges::any_of(claimed_, [state](const auto& claim) { return claim.second->needs(state); });
}

/// The native runner goes first, since the others' transfers may be released only once the group's frames are dropped.
void RunnerSet::stop(const Error& why) {
  if (native_) native_->revoke();
  if (backend_) backend_->stop(why);
  if (gpu_) gpu_->stop(why);
  for (const auto& [device, runner] : claimed_) runner->stop(why);
}

bool RunnerSet::release() { return (!backend_ || backend_->release()) && (!gpu_ || gpu_->release()); }

void RunnerSet::close() {
  group_.scheduler.destroy_after_unlock(std::move(gpu_));
  if (native_) native_->revoke();
  const auto end = [this](Runner& runner) {
    runner.stop(group_.failure() ? group_.failure()->error : Error(errc::aborted, "the group is closed"));
  };
  for (auto& [device, runner] : std::exchange(claimed_, {})) {
    end(*runner);
    group_.scheduler.destroy_after_unlock(std::move(runner));
  }
  if (backend_) end(*backend_);
  if (native_) group_.scheduler.destroy_after_unlock(std::move(backend_));
}

}  // namespace tutti::runtime
