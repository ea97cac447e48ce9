#include "group/gpu_call_builder.hpp"

#include <tutti/calls.hpp>

#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "tensor/gpu_copy.hpp"

namespace tutti::gpu_call_builder {

void add_tensor(const detail::GroupCore& group, runtime::Operation& operation, const Input& tensor,
                std::vector<Tensor> GpuOperands::* side, bool is_first) {
  const Tensor& held = tensor.unfinished();
  const bool is_gpu_call = operation.runner_kind == runtime::RunnerKind::gpu;
  if (held.device().type == DeviceType::cpu || !(is_first || is_gpu_call)) {
    reject("its tensors must all be on the CPU, or all on a GPU");
  }
  if (held.device() != group.device()) {
    reject("a tensor is on {}, but the group's device is {}: see the option `device`", held.device(), group.device());
  }
  if (tensor.producer() && tensor.producer()->is_staged()) {
    raise(errc::unsupported, "on a GPU, an input cannot come from a batch that has not been submitted");
  }
  if (!is_gpu_call) operation.runner_state = std::make_unique<runtime::GpuCall>();
  operation.runner_kind = runtime::RunnerKind::gpu;
  runtime::GpuCall& call = gpu_call_of(operation);
  (call.operands.*side).push_back(held);
  if (std::ranges::count(call.queues, queue_of(held)) == 0) call.queues.push_back(queue_of(held));
}

const BackendInfo& backend_of(const detail::GroupCore& group) {
  if (group.members().is_scope) {
    raise(errc::unsupported,
          "a scope takes no GPU tensors, since NCCL cannot stop one call alone: make the call in the scope's parent");
  }
  const BackendInfo* backend = group.settings.registry->find(nccl_backend);
  if (group.settings.backends[DeviceType::cuda] != nccl_backend || backend == nullptr || !group.has_real_peers()) {
    raise(errc::unsupported, "GPU tensors need the nccl backend, as in TUTTI_BACKEND=cpu:native,cuda:nccl");
  }
  return *backend;
}

std::uint64_t finish(const detail::GroupCore& group, const Call& described, runtime::Operation& operation) {
  runtime::GpuCall& call = gpu_call_of(operation);
  if (is_point_to_point(described.collective.kind)) {
    if (described.key != 0 || described.takes_any_tag) raise(errc::unsupported, "NCCL has no tags");
    if (described.collective.root == any_source) raise(errc::unsupported, "NCCL cannot receive from any source");
  } else {
    call.order = group.settings.launch_order;
    if (described.key != 0 && call.order != LaunchOrder::agreed) {
      raise(errc::unsupported, "on a GPU, a key needs a group with launch_order = LaunchOrder::agreed");
    }
  }
  call.streams = group.settings.streams;
  call.operands.copies_input = std::exchange(operation.copies_input, false);
  return mix_all(static_cast<int>(call.order), nccl_backend);
}

}  // namespace tutti::gpu_call_builder
