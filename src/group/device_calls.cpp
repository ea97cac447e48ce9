#include "group/device_calls.hpp"

#include "base/raise.hpp"

namespace tutti::device_calls {

const BackendInfo* backend_for(const detail::GroupCore& group, Device device) {
  if (device.type == DeviceType::cpu) return nullptr;
  const BackendInfo* backend = group.settings.registry->find(group.settings.backends[device.type]);
  if (backend != nullptr && backend->create) return backend;
  if (device.type == DeviceType::cuda) return nullptr;
  raise(errc::unsupported, "a tensor is on {}, but the group has no backend for it, as in cpu:native,xpu:NAME", device);
}

void add_tensor(Collective& call, const Tensor& tensor, bool is_first) {
  if (is_first) {
    call.device = tensor.device();
    call.stream = tensor.stream();
  }
  if (tensor.device() != call.device || tensor.stream() != call.stream)
    reject("its tensors must all be on one device and one stream");
  if (!tensor.is_contiguous())
    raise(errc::unsupported, "a tensor on {} must be contiguous for its backend", call.device);
}

void check(const detail::GroupCore& group, const Collective& call, const BackendInfo& backend, bool learns_sizes,
           bool overlaps) {
  const auto refuse_if = [&](bool is_so, std::string_view what) {
    if (is_so) raise(errc::unsupported, "on {}, the {} backend cannot take {}", call.device, backend.name, what);
  };
  refuse_if(is_point_to_point(call.kind), "a send or a receive");
  refuse_if(learns_sizes, "a call that allocates its result");
  refuse_if(overlaps, "an input that overlaps its output");
  refuse_if(!takes(backend, call), "a scan, or a reduction of structs");
  refuse_if(group.members().is_scope || !group.has_real_peers(), "a call in a scope, or in a fake world");
}

}  // namespace tutti::device_calls
