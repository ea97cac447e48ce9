#pragma once

#include <map>
#include <optional>

#include "runner/native_runner.hpp"

namespace tutti::runtime {

class GpuRunner;

/// The runners of one group. It makes each when it is first needed, and finds the one for a call.
class RunnerSet {
 public:
  /// `services` may be null for the fake backend. Any other backend's group is given its members' places, which
  /// are those of `alike` unless that is null.
  RunnerSet(GroupSink& group, const RunnerServices* services, const BackendInfo& backend, const GroupState* alike);

  /// Whether the other members exist, as they do unless the backend is the fake one.
  [[nodiscard]] bool has_real_peers() const noexcept { return native_.has_value(); }

  /// The runner for `RunnerKind::native`, which is the fake runner in a fake group.
  [[nodiscard]] Runner& native() noexcept { return native_ ? *native_ : *backend_; }
  /// The runner that `operation` needs. That for a device is made by its first call, and so this may throw.
  Runner& choose(const Operation& operation) {
    if (operation.runner_kind >= RunnerKind::gpu) [[unlikely]] {
      return operation.runner_kind == RunnerKind::gpu ? gpu_runner(operation) : device_runner(operation);
    }
    return backend_ && operation.runner_kind == RunnerKind::backend ? *backend_ : native();
  }

  /// Call it before several operations are started together.
  static void prepare_batch(std::span<Operation* const> operations) noexcept;
  /// Call it after one or several operations have been started. Their frames go at once if `should_flush`.
  void end_batch(bool should_flush) {
    if (gpu_) [[unlikely]] {
      end_gpu_batch();
    }
    if (should_flush && native_) services_->protocol.flush();
  }

  // These three are those of `Runner`, for every runner.

  [[nodiscard]] bool needs(MemberState state) const noexcept;
  void stop(const Error& why);
  bool release();
  /// Stops the runners of a group that has been released, and destroys their backends once the lock is released.
  void close();

 private:
  Runner& gpu_runner(const Operation& operation);
  Runner& device_runner(const Operation& operation);
  void end_gpu_batch();

  GroupSink& group_;
  const RunnerServices* services_;
  std::optional<NativeRunner> native_;
  std::shared_ptr<Runner> backend_;  // The ordered or the fake runner. Null if the backend is native.
  std::shared_ptr<GpuRunner> gpu_;
  std::map<DeviceType, std::shared_ptr<Runner>> claimed_;  // For the devices that outside backends serve.
};

}  // namespace tutti::runtime
