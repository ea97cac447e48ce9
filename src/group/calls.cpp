#include "base/raise.hpp"
#include "group/describe.hpp"
#include "group/door.hpp"

namespace tutti {
namespace {

class Receipt final : public detail::Slot<Received>, public engine::Sequel {
  void conclude(const engine::Arrival& arrival) override {
    value = {.source = arrival.envelope.source, .count = arrival.envelope.count};
  }
};

void check_pairs(const Outputs& outputs, const Inputs& inputs) {
  if (outputs.items().size() == inputs.items().size()) return;
  reject("there are {} outputs for {} inputs", outputs.items().size(), inputs.items().size());
}

}  // namespace

Work Calls::all_reduce(const Output& tensor, const ReduceOptions& options) const {
  if (detail::Handle quick = Door::try_quickly(*this, tensor, options)) return Work({std::move(quick)});
  return Door(*this, "all_reduce", CallKind::all_reduce, options).start([&](Draft& draft) {
    draft.update(tensor);
    describe_call::reduction(draft, options.op);
  });
}

Work Calls::reduce(const Output& tensor, int root, const ReduceOptions& options) const {
  return Door(*this, "reduce", CallKind::reduce, options).start([&](Draft& draft) {
    draft.set_root(root);
    root == draft.rank() ? draft.update(tensor) : draft.read(tensor);
    describe_call::reduction(draft, options.op);
  });
}

Work Calls::broadcast(const Output& tensor, int root, const CallOptions& options) const {
  return Door(*this, "broadcast", CallKind::broadcast, options).start([&](Draft& draft) {
    describe_call::broadcast(draft, tensor, tensor, root);
  });
}

Work Calls::all_gather(const Outputs& output, const Input& input, const AllGatherOptions& options) const {
  return Door(*this, "all_gather", CallKind::all_gather, options).start([&](Draft& draft) {
    describe_call::all_gather(draft, output, input, options.splits);
  });
}

Work Calls::reduce_scatter(const Output& output, const Inputs& input, const ReduceScatterOptions& options) const {
  return Door(*this, "reduce_scatter", CallKind::reduce_scatter, options).start([&](Draft& draft) {
    describe_call::reduce_scatter(draft, output, input, options.op, options.splits);
  });
}

Work Calls::gather(const Outputs& output, const Input& input, int root, const CallOptions& options) const {
  return Door(*this, "gather", CallKind::gather, options).start([&](Draft& draft) {
    describe_call::gather(draft, output, input, root);
  });
}

Work Calls::scatter(const Output& output, const Inputs& input, int root, const CallOptions& options) const {
  return Door(*this, "scatter", CallKind::scatter, options).start([&](Draft& draft) {
    describe_call::scatter(draft, output, input, root);
  });
}

Work Calls::all_to_all(const Outputs& output, const Inputs& input, const AllToAllOptions& options) const {
  return Door(*this, "all_to_all", CallKind::all_to_all, options).start([&](Draft& draft) {
    describe_call::all_to_all(draft, output, input, options.output_splits, options.input_splits);
  });
}

Work Calls::barrier(const CallOptions& options) const {
  return Door(*this, "barrier", CallKind::barrier, options).start([](Draft&) {});
}

Work Calls::all_reduce_coalesced(const Outputs& tensors, const ReduceOptions& options) const {
  const Door door(*this, "all_reduce_coalesced", CallKind::all_reduce, options);
  return door.start_all(tensors.items().size(), [&](Draft& draft, std::size_t index) {
    draft.update(tensors.items()[index]);
    describe_call::reduction(draft, options.op);
  });
}

Work Calls::broadcast_coalesced(const Outputs& tensors, int root, const CallOptions& options) const {
  const Door door(*this, "broadcast_coalesced", CallKind::broadcast, options);
  return door.start_all(tensors.items().size(), [&](Draft& draft, std::size_t index) {
    describe_call::broadcast(draft, tensors.items()[index], tensors.items()[index], root);
  });
}

Work Calls::all_gather_coalesced(const Outputs& outputs, const Inputs& inputs, const CallOptions& options) const {
  const Door door(*this, "all_gather_coalesced", CallKind::all_gather, options);
  const auto describe = [&](Draft& draft, std::size_t index) {
    describe_call::all_gather(draft, outputs.items()[index], inputs.items()[index], {});
  };
  return door.start_all(inputs.items().size(), describe, [&] { check_pairs(outputs, inputs); });
}

Work Calls::reduce_scatter_coalesced(const Outputs& outputs, const Inputs& inputs, const ReduceOptions& options) const {
  const Door door(*this, "reduce_scatter_coalesced", CallKind::reduce_scatter, options);
  const auto describe = [&](Draft& draft, std::size_t index) {
    describe_call::reduce_scatter(draft, outputs.items()[index], inputs.items()[index], options.op, {});
  };
  return door.start_all(inputs.items().size(), describe, [&] { check_pairs(outputs, inputs); });
}

Work Calls::send(const Input& tensor, int destination, const MessageOptions& options) const {
  return Door(*this, "send", CallKind::send, options).start([&](Draft& draft) {
    describe_call::send(draft, tensor, destination);
  });
}

Async<Received> Calls::recv(const Output& tensor, int source, const MessageOptions& options) const {
  std::shared_ptr<Receipt> receipt;
  const Work work = Door(*this, "recv", CallKind::recv, options).start([&](Draft& draft) {
    describe_call::receive_from(draft, source);
    draft.write(tensor);
    draft.collective().count = tensor.unfinished().numel();
    draft.operation().sequel = receipt = std::make_shared<Receipt>();
  });
  return Async<Received>({work.future().handle, receipt});
}

}  // namespace tutti
