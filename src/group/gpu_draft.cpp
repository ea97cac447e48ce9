// The part of `CallBuilder` that takes GPU tensors, and refuses what NCCL cannot do.
#include <algorithm>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/call_builder.hpp"
#include "tensor/gpu_copy.hpp"

namespace tutti {

void CallBuilder::use_gpu(const Input& tensor, std::vector<Tensor> GpuOperands::* side) {
  const Tensor& held = tensor.unfinished();
  if (held.device().type == DeviceType::cpu || (has_tensor_ && !operation_->gpu)) {
    reject("its tensors must all be on the CPU, or all on a GPU");
  }
  if (held.device() != group_.device()) {
    reject("a tensor is on {}, but the group's device is {}: see the option `device`", held.device(), group_.device());
  }
  if (tensor.producer() && tensor.producer()->is_staged()) {
    raise(errc::unsupported, "on a GPU, an input cannot come from a batch that has not been submitted");
  }
  if (!operation_->gpu) operation_->gpu = std::make_unique<runtime::GpuCall>();
  runtime::GpuCall& call = *operation_->gpu;
  (call.operands.*side).push_back(held);
  if (std::ranges::count(call.queues, queue_of(held)) == 0) call.queues.push_back(queue_of(held));
}

void CallBuilder::finish_for_gpu() {
  const detail::GroupSettings& settings = group_.settings;
  const BackendInfo* backend = settings.registry->find(nccl_backend);
  if (settings.backends[DeviceType::cuda] != nccl_backend || backend == nullptr || group_.communicator->is_fake()) {
    raise(errc::unsupported, "GPU tensors need the nccl backend, as in TUTTI_BACKEND=cpu:native,cuda:nccl");
  }
  check_backend(*backend);
  runtime::GpuCall& call = *operation_->gpu;
  if (is_point_to_point(kind_)) {
    if (operation_->call.key != 0) raise(errc::unsupported, "NCCL has no tags");
    if (collective().root == any_source) raise(errc::unsupported, "NCCL cannot receive from any source");
  } else {
    call.order = settings.launch_order;
    if (operation_->call.key != 0 && call.order != LaunchOrder::agreed) {
      raise(errc::unsupported, "on a GPU, a key needs a group with launch_order = LaunchOrder::agreed");
    }
  }
  call.operands.copies_input = std::exchange(operation_->copies_input, false);
  hash_into_signature(mix_all(static_cast<int>(call.order), nccl_backend));
}

}  // namespace tutti
