#pragma once

#include <tutti/backend.hpp>
#include <tutti/options.hpp>

#include "base/clock.hpp"
#include "cuda/gpu.hpp"

namespace tutti {

/// The options `streams` and `stream_priority` of a group.
struct StreamChoice {
  GpuStreams kind = GpuStreams::shared;
  std::optional<int> priority{};
};

/// What a call on GPU tensors has beside its `Collective`.
struct GpuOperands {
  /// The tensors of the collective's input and output. Each list is needed only if it is not one dense block.
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  std::vector<cuda::Event> ready;  ///< The call starts after these events.
  bool copies_input = false;       ///< The input overlaps the output, and so is copied first.
};

/// Calls that are enqueued as one, the collectives first. With `GpuStreams::own` they are all collectives or all
/// transfers. Its functions run on the backend's thread, and must not block.
struct GpuLaunch {
  struct Call {
    const Collective* collective;
    const GpuOperands* operands;
  };

  std::vector<Call> calls;  ///< Valid until `done`.
  /// The backend stops a launch that has not ended by then, and fails it with `errc::timeout`.
  Instant deadline = never;
  /// Gets the event at which the calls' output is complete. It is not called if they fail first.
  std::function<void(const cuda::Event&)> on_enqueued;
  /// Called when the GPU will touch the calls' memory no more.
  Backend::Done done;
};

/// Moves the GPU tensors of one group, with sends and receives. No member blocks. Launches are enqueued in the order
/// in which they are made, with those of every other group on the same device, and each may follow the last at once.
/// Transfers may have an order of their own.
class GpuBackend {
 public:
  GpuBackend() = default;
  GpuBackend(const GpuBackend&) = delete;
  GpuBackend& operator=(const GpuBackend&) = delete;
  virtual ~GpuBackend() = default;

  /// Makes sure that the device can be used, and gives `then` the id that `connect` needs. Only rank 0 of several has
  /// one.
  virtual void get_unique_id(std::function<void(std::string, std::optional<Error>)> then) = 0;
  /// Takes the id that `get_unique_id` gave on rank 0. It must be called before any launch.
  virtual void connect(std::string unique_id) = 0;
  /// Whether the group's sends and receives keep only their order among themselves.
  [[nodiscard]] virtual bool orders_transfers_apart() const noexcept = 0;
  virtual void launch(GpuLaunch launch) = 0;
  /// Makes every launch end soon, whatever the other ranks do.
  virtual void abort() noexcept = 0;
  /// Frees the backend's resources, once no launch is under way. It may be destroyed after `then`, and not before.
  virtual void release(std::function<void()> then) = 0;
};

}  // namespace tutti
