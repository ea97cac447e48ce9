#pragma once

// What tensors in GPU memory need beyond the calls that every tensor has. docs/gpu.md is the guide.

#include <tutti/group.hpp>

namespace tutti::cuda {

/// What this process can do with GPUs.
struct Support {
  int devices = 0;             ///< The GPUs that it can see.
  std::string cuda_version{};  ///< Of the runtime, as in "13.0". Empty if it was not found.
  std::string nccl_version{};  ///< Likewise.
  std::string obstacle{};      ///< Why the `nccl` backend cannot be used. Empty if it can.
};

/// Loads the libraries and the driver, and so may block for a while. It never throws for want of them.
TUTTI_API Support support();

// Copies between the host and a GPU. Each starts after its input's operation, and after the work already on the GPU
// tensor's stream. Once it has finished, every stream sees the result. Lifetimes are as for `Async`.

/// Overwrites `to` with `from`, which has the same shape and dtype. One is on the host, and the other on a GPU.
TUTTI_API Work copy(const Output& to, const Input& from);
/// A contiguous copy that belongs to `stream`.
TUTTI_API AsyncTensor to_device(const Input& host, Device device, Stream stream = {});
/// A contiguous copy of a GPU tensor, in new storage on the host.
TUTTI_API AsyncTensor to_host(const Input& tensor);

/// Makes `stream` wait for `work`, without the host's waiting for the GPU. The result finishes once the calls have
/// been enqueued: what is put on `stream` after that sees their output.
///
/// Failure:  only one that comes before the launch. A later one, even a mismatch, fails `work` and its group, perhaps
///           after `stream` has used the output.
/// Lifetime: `work` is detached. Its borrowed memory may be reused or freed in the order of `stream`.
/// For anything but a call on GPU tensors, it finishes when `work` does.
TUTTI_API Work order_on(const Work& work, Stream stream);
template <class T>
Work order_on(const Async<T>& operation, Stream stream) {
  return order_on(operation.work(), stream);
}

/// How many tensors that Tutti allocated on `stream` are still to be freed on it. Destroy the stream only when this is
/// 0, and no call or `order_on` that uses it is pending. It also issues the frees that a graph's capture has put off.
TUTTI_API std::int64_t allocations_on(Device device, Stream stream);

/// Finishes once every rank has called it, and the work that was then on its `stream` is done.
TUTTI_API Work barrier(const Group& group, Stream stream = {}, const CallOptions& options = {});

}  // namespace tutti::cuda
