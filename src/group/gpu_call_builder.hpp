#pragma once

#include <tutti/arguments.hpp>

#include "group/core.hpp"

/// The part of building a call that takes GPU tensors, and refuses what NCCL cannot do.
namespace tutti::gpu_call_builder {

/// Adds `tensor` to one side of `operation`, which becomes a call for the GPU runner. `is_first` says whether the call
/// has no tensor yet.
void add_tensor(const detail::GroupCore& group, runtime::Operation& operation, const Input& tensor,
                std::vector<Tensor> GpuOperands::* side, bool is_first);

/// The backend for the GPU. Throws if the group has none.
const BackendInfo& backend_of(const detail::GroupCore& group);

/// Completes such a call, and returns what the ranks must agree on besides.
std::uint64_t finish(const detail::GroupCore& group, const Call& described, runtime::Operation& operation);

}  // namespace tutti::gpu_call_builder
