// Each of PyTorch's calls, as one of Tutti's.
#include <ATen/MemoryOverlap.h>

#include "backend.hpp"
#include "errors.hpp"
#include "interpreter.hpp"
#include "sparse.hpp"

namespace tutti::pytorch {
namespace {

using c10d::OpType;
using Tensors = Backend::Tensors;
using WorkPtr = Backend::WorkPtr;

/// PyTorch's 0 means at once, which Tutti would refuse.
Timeout timeout_of(std::chrono::milliseconds timeout) noexcept {
  if (timeout == c10d::kUnsetTimeout) return {};
  return std::max<std::chrono::nanoseconds>(timeout, std::chrono::nanoseconds(1));
}

ReduceOptions with_op(const CallOptions& call, const Reduction& op) noexcept {
  return {.op = op, .timeout = call.timeout, .site = call.site};
}

ReduceScatterOptions scattering(const CallOptions& call, const Reduction& op) noexcept {
  return {.op = op, .timeout = call.timeout, .site = call.site};
}

/// The one list of a call, which is empty on a rank that is not its root.
const Tensors& only_list(const Backend::TensorLists& lists) {
  static const Tensors none;
  TORCH_CHECK(lists.size() <= 1, "Tutti's backend takes one list of tensors from each rank, but got ", lists.size());
  return lists.empty() ? none : lists.front();
}

/// A tensor that the call only reads on this rank, but which Tutti takes as an output, and so not if it is expanded.
Tensor unwritten(Operands& operands, const at::Tensor& tensor) {
  const bool is_expanded = tensor.layout() == at::kStrided && at::has_internal_overlap(tensor) == at::MemOverlap::Yes;
  return operands.output(is_expanded ? tensor.detach().contiguous() : tensor);
}

/// Makes a collective that Tutti refuses. So a rank whose call was refused here keeps its place, as in Tutti's own.
void take_place(const Group& group, const CallOptions& call) noexcept {
  try {
    group.broadcast(Tensor(), /*root=*/-1, call);
  } catch (const Error&) {  // That was the refusal.
  }
}

}  // namespace

template <class Start>
WorkPtr Backend::launch(const Description& call, const Start& start) {
  const CallOptions options{.timeout = timeout_of(call.timeout), .site = python_call_site()};
  const bool is_collective = !c10d::isP2POp(call.type);
  auto work = c10::make_intrusive<TorchWork>(rank_, call.type, call.title, call.inputs, call.outputs);
  Operands operands;
  Started started;
  try {
    started = start(operands, options);
  } catch (const Error& error) {
    throw_to_torch(error);
  } catch (const c10::Error&) {
    if (is_collective) take_place(group_, options);
    throw;
  }
  if (!operands.staged.empty()) {
    started.epilogue = [staged = std::move(operands.staged)] {
      for (const auto& [output, copy] : staged) output.copy_(copy);
    };
  }
  work->start(std::move(started), history_);
  ++calls_;
  if (is_collective) collectives_.add(work);
  if (coalesced_) coalesced_->add(work);
  return work;
}

WorkPtr Backend::broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) {
  const auto root = static_cast<int>(options.rootRank);
  return launch({OpType::BROADCAST, "tutti:broadcast", tensors, tensors, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  const at::Tensor& tensor = only(tensors);
                  return group_.broadcast(root == rank_ ? unwritten(operands, tensor) : operands.output(tensor), root,
                                          call);
                });
}

WorkPtr Backend::allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) {
  if (tensors.size() == 1 && tensors.front().is_sparse()) return allreduce_sparse(tensors, options);
  return launch({OpType::ALLREDUCE, "tutti:all_reduce", tensors, tensors, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.all_reduce(operands.output(only(tensors)),
                                           with_op(call, reduction_of(options.reduceOp, tensors)));
                });
}

WorkPtr Backend::allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) {
  return launch({OpType::_ALLREDUCE_SPARSE, "tutti:sparse_all_reduce", tensors, tensors, options.timeout},
                [&](Operands& /*operands*/, const CallOptions& call) {
                  return sparse_all_reduce(group_, only(tensors),
                                           with_op(call, reduction_of(options.reduceOp, tensors)));
                });
}

WorkPtr Backend::allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) {
  return launch({OpType::ALLREDUCE_COALESCED, "tutti:all_reduce", tensors, tensors, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.all_reduce_coalesced(operands.separate_outputs(tensors),
                                                     with_op(call, reduction_of(options.reduceOp, tensors)));
                });
}

WorkPtr Backend::reduce(Tensors& tensors, const c10d::ReduceOptions& options) {
  const auto root = static_cast<int>(options.rootRank);
  return launch({OpType::REDUCE, "tutti:reduce", tensors, tensors, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  const at::Tensor& tensor = only(tensors);
                  return group_.reduce(root == rank_ ? operands.output(tensor) : unwritten(operands, tensor), root,
                                       with_op(call, reduction_of(options.reduceOp, tensors)));
                });
}

WorkPtr Backend::allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  const Tensors& parts = only_list(outputs);
  return launch({OpType::ALLGATHER, "tutti:all_gather", inputs, parts, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.all_gather(operands.outputs(parts), operands.input(only(inputs)),
                                           {.timeout = call.timeout, .site = call.site});
                });
}

WorkPtr Backend::_allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) {
  return launch({OpType::_ALLGATHER_BASE, "tutti:all_gather", {input}, {output}, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.all_gather(operands.output(output), operands.input(input),
                                           {.timeout = call.timeout, .site = call.site});
                });
}

/// `outputs` has a list for each rank, and Tutti wants one for each input.
WorkPtr Backend::allgather_coalesced(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) {
  Tensors all;
  for (const Tensors& of_rank : outputs) all.insert(all.end(), of_rank.begin(), of_rank.end());
  return launch({OpType::ALLGATHER_COALESCED, "tutti:all_gather", inputs, all, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  const auto is_whole = [&](const Tensors& of_rank) { return of_rank.size() == inputs.size(); };
                  TORCH_CHECK(std::ranges::all_of(outputs, is_whole), "each rank's output list must have ",
                              inputs.size(), " tensors, as the input does");
                  Batch batch = group_.batch();
                  for (std::size_t index = 0; index < inputs.size(); ++index) {
                    std::vector<Tensor> parts;
                    for (const Tensors& of_rank : outputs) parts.push_back(operands.output(of_rank[index]));
                    batch.all_gather(parts, operands.input(inputs[index]),
                                     {.timeout = call.timeout, .site = call.site});
                  }
                  return batch.submit();
                });
}

WorkPtr Backend::allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::AllgatherOptions& options) {
  return launch({OpType::ALLGATHER_COALESCED, "tutti:all_gather", inputs, outputs, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.all_gather_coalesced(operands.outputs(outputs), operands.inputs(inputs), call);
                });
}

WorkPtr Backend::gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) {
  const Tensors& parts = only_list(outputs);
  return launch({OpType::GATHER, "tutti:gather", inputs, parts, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.gather(operands.outputs(parts), operands.input(only(inputs)),
                                       static_cast<int>(options.rootRank), call);
                });
}

WorkPtr Backend::scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) {
  const Tensors& parts = only_list(inputs);
  return launch({OpType::SCATTER, "tutti:scatter", parts, outputs, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.scatter(operands.output(only(outputs)), operands.inputs(parts),
                                        static_cast<int>(options.rootRank), call);
                });
}

WorkPtr Backend::reduce_scatter(Tensors& outputs, TensorLists& inputs, const c10d::ReduceScatterOptions& options) {
  const Tensors& parts = only_list(inputs);
  return launch({OpType::REDUCE_SCATTER, "tutti:reduce_scatter", parts, outputs, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.reduce_scatter(operands.output(only(outputs)), operands.inputs(parts),
                                               scattering(call, reduction_of(options.reduceOp, outputs)));
                });
}

WorkPtr Backend::_reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                                      const c10d::ReduceScatterOptions& options) {
  return launch({OpType::_REDUCE_SCATTER_BASE, "tutti:reduce_scatter", {input}, {output}, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.reduce_scatter(operands.output(output), operands.input(input),
                                               scattering(call, reduction_of(options.reduceOp, output)));
                });
}

WorkPtr Backend::reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                                 const c10d::ReduceScatterOptions& options) {
  return launch({OpType::COALESCED, "tutti:reduce_scatter", inputs, outputs, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.reduce_scatter_coalesced(operands.outputs(outputs), operands.inputs(inputs),
                                                         with_op(call, reduction_of(options.reduceOp, outputs)));
                });
}

WorkPtr Backend::alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_splits,
                               std::vector<std::int64_t>& input_splits, const c10d::AllToAllOptions& options) {
  return launch(
      {OpType::ALLTOALL_BASE, "tutti:all_to_all", {input}, {output}, options.timeout},
      [&](Operands& operands, const CallOptions& call) {
        return group_.all_to_all(
            operands.output(output, Operands::Rows::kept), operands.input(input, Operands::Rows::kept),
            {.output_splits = output_splits, .input_splits = input_splits, .timeout = call.timeout, .site = call.site});
      });
}

WorkPtr Backend::alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) {
  return launch({OpType::ALLTOALL, "tutti:all_to_all", inputs, outputs, options.timeout},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.all_to_all(operands.outputs(outputs), operands.inputs(inputs),
                                           {.timeout = call.timeout, .site = call.site});
                });
}

WorkPtr Backend::send(Tensors& tensors, int destination, int tag) {
  return launch({OpType::SEND, "tutti:send", tensors, tensors}, [&](Operands& operands, const CallOptions& call) {
    return group_.send(operands.input(only(tensors)), destination, {.tag = tag, .site = call.site});
  });
}

WorkPtr Backend::recv(Tensors& tensors, int source, int tag) {
  return launch({OpType::RECV, "tutti:recv", tensors, tensors}, [&](Operands& operands, const CallOptions& call) {
    TORCH_CHECK(source >= 0, "the source must be a rank, but is ", source);
    return group_.recv(operands.output(only(tensors)), source, {.tag = tag, .site = call.site});
  });
}

WorkPtr Backend::recvAnysource(Tensors& tensors, int tag) {
  return launch({OpType::RECVANYSOURCE, "tutti:recvAnySource", tensors, tensors},
                [&](Operands& operands, const CallOptions& call) {
                  return group_.recv(operands.output(only(tensors)), any_source, {.tag = tag, .site = call.site});
                });
}

/// Programs rely on gloo's barrier, which also waits for the collectives before it.
WorkPtr Backend::barrier(const c10d::BarrierOptions& options) {
  return launch(
      {OpType::BARRIER, "tutti:barrier", {}, {}, options.timeout},
      [&](Operands& /*operands*/, const CallOptions& call) { return collectives_.all(group_.barrier(call)); });
}

/// Every rank learns of all that were absent, so `waits_for_all` changes nothing.
void Backend::monitoredBarrier(const c10d::BarrierOptions& options, bool /*waits_for_all*/) {
  try {
    const Work work = group_.monitored_barrier({.timeout = timeout_of(options.timeout), .site = python_call_site()});
    wait_interruptibly(work);
    work.wait();
  } catch (const Error& error) {
    if (error.code() != errc::timeout) throw_to_torch(error);
    throw_to_torch(Error(errc::timeout, c10::str("Rank ", rank_, " timed out in monitoredBarrier: ", error.message())));
  }
}

/// Calls start at once and cannot deadlock each other, so coalescing only gives them one handle. `supportsCoalescing`
/// stays false, or `batch_isend_irecv` would give one handle where gloo gives one for each call.
void Backend::startCoalescing() { coalesced_.emplace(/*keeps_finished=*/true); }

WorkPtr Backend::endCoalescing() {
  TORCH_CHECK(coalesced_, "coalescing has not been started");
  auto work = c10::make_intrusive<TorchWork>(rank_, OpType::COALESCED, nullptr, Tensors(), Tensors());
  work->start(coalesced_->all(), history_);
  coalesced_.reset();
  return work;
}

}  // namespace tutti::pytorch
