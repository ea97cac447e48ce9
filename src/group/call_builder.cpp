#include "group/call_builder.hpp"

#include <numeric>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/gpu_call_builder.hpp"
#include "kernels/reduce.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

/// Whether `part` is exactly this rank's share of `whole`.
bool is_own_share(const FlatTensors& part, const FlatTensors& whole, const Collective& collective,
                  const std::vector<std::int64_t>& counts, int rank) {
  const std::int64_t offset =
      counts.empty() ? collective.count * rank : std::reduce(counts.begin(), counts.begin() + rank);
  const std::byte* data = part.dense(0, part.count());
  return data != nullptr && data == whole.dense(offset, part.count());
}

}  // namespace

CallBuilder::CallBuilder(const detail::GroupCore& group, CallKind kind, const CallOptions& options)
    : group_(group),
      operation_(std::make_unique<runtime::Operation>(group.scheduler, *group.communicator)),
      kind_(kind) {
  operation_->call.collective.kind = kind;
  operation_->call.key = options.key;
  operation_->site = options.site;
  if (is_point_to_point(kind)) run_natively();
  if (const std::optional<Duration> limit = options.timeout.limit()) {
    operation_->timeout = detail::checked_timeout(*limit);
  }
}

void CallBuilder::use_dtype(DType dtype) {
  if (std::exchange(has_dtype_, true) && dtype != collective().dtype) {
    reject("its tensors must have one dtype, but are {} and {}", collective().dtype, dtype);
  }
  collective().dtype = dtype;
}

void CallBuilder::await(const Input& tensor) {
  if (tensor.producer()) operation_->await_input(tensor.producer());
}

inline void CallBuilder::use_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side) {
  use_dtype(tensor.unfinished().dtype());
  if (tensor.unfinished().device().type != DeviceType::cpu || is_gpu_call()) [[unlikely]] {
    gpu_call_builder::add_tensor(group_, *operation_, tensor, side, !has_tensor_);
  }
  has_tensor_ = true;
  await(tensor);
}

void CallBuilder::read(const Input& tensor) {
  use_tensor(tensor, &GpuOperands::inputs);
  collective().input.append(tensor.unfinished());
}

void CallBuilder::write(const Input& tensor) {
  const Tensor& output = tensor.unfinished();
  use_tensor(tensor, &GpuOperands::outputs);
  if (output.is_read_only()) reject("the output is read-only");
  if (!output.is_contiguous() && overlaps_itself(output)) {
    reject("the output, of shape {} and strides {}, overlaps itself", output.shape(), output.strides());
  }
  collective().output.append(output);
}

void CallBuilder::update(const Input& tensor) {
  write(tensor);
  collective().input.append(tensor.unfinished());
  if (is_gpu_call()) gpu_call_of(*operation_).operands.inputs.push_back(tensor.unfinished());
  collective().is_in_place = true;
}

void CallBuilder::keep_input() {
  collective().output = collective().input;
  collective().is_in_place = true;
}

void CallBuilder::set_root(int root, std::string_view argument) {
  if (root < 0 || root >= size()) reject("{}={} must be a rank from 0 to {}", argument, root, size() - 1);
  collective().root = root;
}

void CallBuilder::set_reduction(const Reduction& reduction) {
  const ReduceOp op = reduction.op();
  const DType dtype = collective().dtype;
  if (op >= ReduceOp::premul_sum) {
    if (op > ReduceOp::custom) reject("op={} is not a ReduceOp", static_cast<int>(op));
    if (op == ReduceOp::premul_sum && !reduction.factor()) reject("op=premul_sum needs Reduction::premul_sum(factor)");
    if (op == ReduceOp::custom && reduction.function() == nullptr) {
      reject("op=custom needs Reduction::custom(function)");
    }
    if (op == ReduceOp::custom && reduction.dtype() != dtype) {
      reject("op is a function of {}, but the tensor is {}", reduction.dtype(), dtype);
    }
  }
  if (!kernels::is_defined(op, dtype)) raise(errc::unsupported, "op={} is not defined for {}", op, dtype);
  collective().reduction = reduction;
}

void CallBuilder::hash_into_signature(std::uint64_t value) noexcept { digest_ = mix(digest_, value); }

void CallBuilder::exchange_sizes(std::vector<std::int64_t> sizes, std::shared_ptr<runtime::CallHooks> hooks) {
  operation_->call.sizes = std::move(sizes);
  operation_->hooks = std::move(hooks);
  counts_ = Counts::dynamic;
}

void CallBuilder::set_monitored() noexcept {
  counts_ = Counts::monitored;
  run_natively();
}

void CallBuilder::check_backend(const BackendInfo& backend) const {
  const Collective& call = operation_->call.collective;
  const bool is_native = is_point_to_point(kind_) || operation_->runner_kind == runtime::RunnerKind::native;
  if (is_native || backend.supports(call.kind, call.dtype, call.reduction.op())) return;
  raise(errc::unsupported, "the {} backend cannot run {} of {}{}", backend.name, name_of(call.kind), call.dtype,
        reduces(call.kind) ? fmt::format(" with op={}", call.reduction.op()) : "");
}

bool CallBuilder::overlaps_unsafely() const {
  const Collective& call = operation_->call.collective;
  if (call.is_in_place || !call.input.may_overlap(call.output)) return false;
  if (call.kind == CallKind::all_gather || call.kind == CallKind::gather) {
    return !is_own_share(call.input, call.output, call, call.output_counts, rank());
  }
  if (call.kind == CallKind::reduce_scatter || call.kind == CallKind::scatter) {
    return !is_own_share(call.output, call.input, call, call.input_counts, rank());
  }
  return true;
}

std::unique_ptr<runtime::Operation> CallBuilder::finish() {
  operation_->copies_input = overlaps_unsafely();
  if (is_gpu_call()) [[unlikely]] {
    check_backend(gpu_call_builder::backend_of(group_));
    hash_into_signature(gpu_call_builder::finish(group_, *operation_));
  } else if (group_.backend.can_run) {
    check_backend(group_.backend);
  }
  Signature& signature = operation_->call.signature;
  sign(collective(), signature);
  signature.digest = digest_ + group_.backend_digest;
  if (counts_) {
    signature.kind = kind_;
    signature.counts = *counts_;
    signature.count = 0;
    if (has_root(kind_)) signature.root = collective().root;  // Its data may move as a kind that has none.
  }
  if (operation_->call.object_type) sign_objects(*operation_->call.object_type, signature);
  return std::move(operation_);
}

std::unique_ptr<runtime::Operation> CallBuilder::finish_rejected(errc cause) {
  collective().kind = CallKind::barrier;
  operation_->call.signature = {.kind = kind_,
                                .counts = Counts::rejected,
                                .digest = cause == errc::exhausted ? native::rejected_as_exhausted : 0};
  run_natively();
  return std::move(operation_);
}

}  // namespace tutti
