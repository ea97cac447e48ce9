#include <tutti/cuda.hpp>

#include "backend/nccl/nccl.hpp"
#include "group/call_launcher.hpp"
#include "group/validate.hpp"

namespace tutti::cuda {

Support support() {
  Support found;
  const auto attempt = [&](const std::function<void()>& step) {
    try {
      step();
    } catch (const Error& error) {
      if (found.obstacle.empty()) found.obstacle = error.message();
    }
  };
  attempt([&] { found.devices = device_count(); });
  attempt([&] { found.cuda_version = runtime_version(); });
  attempt([&] { found.nccl_version = nccl::version(); });
  attempt(nccl::check_library);
  return found;
}

Work order_on(const Work& work, Stream stream) {
  check_stream(stream);
  const detail::Handle& handle = work.future().handle;
  if (handle) handle->require_started();
  return Work({detail::order_on(handle, stream)});
}

std::int64_t allocations_on(Device device, Stream stream) {
  if (device.type != DeviceType::cuda) reject("allocations_on: {} is not a GPU", device);
  const Queue queue{.device = device.index, .stream = stream};
  check_queue(queue);
  return count_allocations(queue);
}

Work barrier(const Group& group, Stream stream, const CallOptions& options) {
  return CallLauncher(group, "cuda::barrier", CallKind::all_reduce, options).start([&](CallBuilder& builder) {
    builder.update(Tensor::zeros({1}, DType::u8, group.device(), stream));
    validate::reduction(builder, ReduceOp::max);
    builder.hash_into_signature(static_cast<int>(CallKind::barrier));
  });
}

}  // namespace tutti::cuda
