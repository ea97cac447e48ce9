#include "base/raise.hpp"
#include "group/call_launcher.hpp"
#include "group/validate.hpp"

namespace tutti {
namespace {

void check_pairs(const Outputs& outputs, const Inputs& inputs) {
  if (outputs.items().size() == inputs.items().size()) return;
  reject("there are {} outputs for {} inputs", outputs.items().size(), inputs.items().size());
}

Work start_scan(const Calls& calls, const char* name, CallKind kind, const Output& tensor,
                const ReduceOptions& options) {
  return CallLauncher(calls, name, kind, options).start([&](CallBuilder& builder) {
    builder.update(tensor);
    validate::reduction(builder, options.op);
  });
}

}  // namespace

Work Calls::all_reduce(const Output& tensor, const ReduceOptions& options) const {
  return CallLauncher(*this, "all_reduce", CallKind::all_reduce, options).start([&](CallBuilder& builder) {
    builder.update(tensor);
    validate::reduction(builder, options.op);
  });
}

Work Calls::reduce(const Output& tensor, int root, const ReduceOptions& options) const {
  return CallLauncher(*this, "reduce", CallKind::reduce, options).start([&](CallBuilder& builder) {
    builder.set_root(root);
    root == builder.rank() ? builder.update(tensor) : builder.read(tensor);
    validate::reduction(builder, options.op);
  });
}

Work Calls::scan(const Output& tensor, const ReduceOptions& options) const {
  return start_scan(*this, "scan", CallKind::scan, tensor, options);
}

Work Calls::exclusive_scan(const Output& tensor, const ReduceOptions& options) const {
  return start_scan(*this, "exclusive_scan", CallKind::exclusive_scan, tensor, options);
}

Work Calls::broadcast(const Output& tensor, int root, const CallOptions& options) const {
  return CallLauncher(*this, "broadcast", CallKind::broadcast, options).start([&](CallBuilder& builder) {
    validate::broadcast(builder, tensor, tensor, root);
  });
}

Work Calls::all_gather(const Outputs& output, const Input& input, const AllGatherOptions& options) const {
  return CallLauncher(*this, "all_gather", CallKind::all_gather, options).start([&](CallBuilder& builder) {
    validate::all_gather(builder, output, input, options.splits);
  });
}

Work Calls::reduce_scatter(const Output& output, const Inputs& input, const ReduceScatterOptions& options) const {
  return CallLauncher(*this, "reduce_scatter", CallKind::reduce_scatter, options).start([&](CallBuilder& builder) {
    validate::reduce_scatter(builder, output, input, options.op, options.splits);
  });
}

Work Calls::gather(const Outputs& output, const Input& input, int root, const CallOptions& options) const {
  return CallLauncher(*this, "gather", CallKind::gather, options).start([&](CallBuilder& builder) {
    validate::gather(builder, output, input, root);
  });
}

Work Calls::scatter(const Output& output, const Inputs& input, int root, const CallOptions& options) const {
  return CallLauncher(*this, "scatter", CallKind::scatter, options).start([&](CallBuilder& builder) {
    validate::scatter(builder, output, input, root);
  });
}

Work Calls::all_to_all(const Outputs& output, const Inputs& input, const AllToAllOptions& options) const {
  return CallLauncher(*this, "all_to_all", CallKind::all_to_all, options).start([&](CallBuilder& builder) {
    validate::all_to_all(builder, output, input, options.output_splits, options.input_splits);
  });
}

Work Calls::barrier(const CallOptions& options) const {
  return CallLauncher(*this, "barrier", CallKind::barrier, options).start([](CallBuilder&) {});
}

Work Calls::all_reduce_coalesced(const Outputs& tensors, const ReduceOptions& options) const {
  const CallLauncher launcher(*this, "all_reduce_coalesced", CallKind::all_reduce, options);
  return launcher.start_all(tensors.items().size(), [&](CallBuilder& builder, std::size_t index) {
    builder.update(tensors.items()[index]);
    validate::reduction(builder, options.op);
  });
}

Work Calls::broadcast_coalesced(const Outputs& tensors, int root, const CallOptions& options) const {
  const CallLauncher launcher(*this, "broadcast_coalesced", CallKind::broadcast, options);
  return launcher.start_all(tensors.items().size(), [&](CallBuilder& builder, std::size_t index) {
    validate::broadcast(builder, tensors.items()[index], tensors.items()[index], root);
  });
}

Work Calls::all_gather_coalesced(const Outputs& outputs, const Inputs& inputs, const CallOptions& options) const {
  const CallLauncher launcher(*this, "all_gather_coalesced", CallKind::all_gather, options);
  const auto describe = [&](CallBuilder& builder, std::size_t index) {
    validate::all_gather(builder, outputs.items()[index], inputs.items()[index], {});
  };
  return launcher.start_all(inputs.items().size(), describe, [&] { check_pairs(outputs, inputs); });
}

Work Calls::reduce_scatter_coalesced(const Outputs& outputs, const Inputs& inputs, const ReduceOptions& options) const {
  const CallLauncher launcher(*this, "reduce_scatter_coalesced", CallKind::reduce_scatter, options);
  const auto describe = [&](CallBuilder& builder, std::size_t index) {
    validate::reduce_scatter(builder, outputs.items()[index], inputs.items()[index], options.op, {});
  };
  return launcher.start_all(inputs.items().size(), describe, [&] { check_pairs(outputs, inputs); });
}

}  // namespace tutti
