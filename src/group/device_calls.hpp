#pragma once

#include "group/core.hpp"

/// The part of `CallBuilder` for tensors on a device that an outside backend has claimed.
namespace tutti::device_calls {

/// The group's outside backend for `device`, or null if Tutti's own code is to take the tensor. Throws if none can.
const BackendInfo* backend_for(const detail::GroupCore& group, Device device);

/// Notes where `tensor` is, and throws if the backend could not use it beside the call's other tensors.
void add_tensor(Collective& call, const Tensor& tensor, bool is_first);

/// Throws if the call, which has been described, needs what only Tutti's own transports or allocators can do.
void check(const detail::GroupCore& group, const Collective& call, const BackendInfo& backend, bool learns_sizes,
           bool overlaps);

}  // namespace tutti::device_calls
