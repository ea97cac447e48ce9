#include "group/call_builder.hpp"

#include <numeric>

#include "base/hash.hpp"
#include "base/raise.hpp"
#include "group/device_calls.hpp"
#include "group/gpu_call_builder.hpp"
#include "kernels/reduce.hpp"
#include "tensor/geometry.hpp"

namespace tutti {
namespace {

/// Whether `part` is exactly this rank's share of `whole`.
[[gnu::noinline]] bool is_own_share(const FlatTensors& part, const FlatTensors& whole, const Collective& collective,
                                    const std::vector<std::int64_t>& counts, int rank) {
  const std::int64_t offset =
      counts.empty() ? collective.count * rank : std::reduce(counts.begin(), counts.begin() + rank);
  const std::byte* data = part.dense(0, part.count());
  return data != nullptr && data == whole.dense(offset, part.count());
}

}  // namespace

CallBuilder::CallBuilder(const detail::GroupCore& group, CallKind kind, const CallOptions& options)
    : group_(group), options_(options), kind_(kind), is_native_(is_point_to_point(kind)) {
  call_.collective.kind = kind;
  call_.key = options.key;
  // g++ 12 would copy a named optional through memory, in a way that stalls the processor.
  const Duration limit = options.timeout.limit().value_or(Duration::max());
  if (limit <= Duration::zero()) detail::checked_timeout(limit);
}

[[gnu::noinline]] runtime::Operation& CallBuilder::operation() {
  if (!operation_) operation_ = std::make_unique<runtime::Operation>(group_.scheduler, *group_.communicator);
  return *operation_;
}

void CallBuilder::use_dtype(DType dtype) {
  if (std::exchange(has_dtype_, true) && dtype != collective().dtype) {
    reject("its tensors must have one dtype, but are {} and {}", collective().dtype, dtype);
  }
  collective().dtype = dtype;
}

void CallBuilder::await(const Input& tensor) {
  const detail::Handle& producer = tensor.producer();
  if (producer && (!producer->is_done() || producer->failure())) operation().await_input(producer);
}

[[gnu::noinline]] void CallBuilder::use_unusual_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side) {
  runtime::Operation& described = operation();
  const BackendInfo* claimant = device_calls::backend_for(group_, tensor.unfinished().device());
  if (claimant != nullptr || described.device_backend != nullptr) {
    device_calls::add_tensor(collective(), tensor.unfinished(), !has_tensor_);
    described.device_backend = claimant;
    described.runner_kind = runtime::RunnerKind::device;
  } else if (tensor.unfinished().device().type != DeviceType::cpu || is_gpu_call()) {
    gpu_call_builder::add_tensor(group_, described, tensor, side, !has_tensor_);
  }
}

[[gnu::noinline]] void CallBuilder::use_structs(std::int64_t bytes) {
  if (struct_bytes_ != 0 && struct_bytes_ != bytes)
    reject("its structs must have one size, but have {} and {} bytes", struct_bytes_, bytes);
  struct_bytes_ = bytes;
}

inline void CallBuilder::use_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side) {
  const Tensor& data = tensor.unfinished();
  use_dtype(data.dtype());
  if (tensor.struct_bytes() != 0) [[unlikely]] {
    use_structs(tensor.struct_bytes());
  }
  const bool is_in_pieces =
      !data.is_contiguous() || (side == &GpuOperands::inputs ? collective().input : collective().output).count() > 0;
  if (operation_ || is_in_pieces || data.device().type != DeviceType::cpu) [[unlikely]] {
    use_unusual_tensor(tensor, side);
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

void CallBuilder::write_new(const Tensor& output) {
  if (is_gpu_call() || output.device().type != DeviceType::cpu) [[unlikely]] {
    return write(output);
  }
  collective().output.append(output);
}

void CallBuilder::update(const Input& tensor) {
  write(tensor);
  collective().input.append(tensor.unfinished());
  if (is_gpu_call()) gpu_call_of(*operation_).operands.inputs.push_back(tensor.unfinished());
  collective().is_in_place = true;
}

void CallBuilder::keep(const Input& tensor) {
  read(tensor);
  collective().output.append(tensor.unfinished());
  collective().is_in_place = true;
}

void CallBuilder::set_root(int root, std::string_view argument) {
  if (root < 0 || root >= size()) reject("{}={} must be a rank from 0 to {}", argument, root, size() - 1);
  collective().root = root;
}

[[gnu::noinline]] void CallBuilder::check_reduction_argument(const Reduction& reduction) const {
  const ReduceOp op = reduction.op();
  if (op > ReduceOp::custom) reject("op={} is not a ReduceOp", static_cast<int>(op));
  if (op == ReduceOp::premul_sum && !reduction.factor()) reject("op=premul_sum needs Reduction::premul_sum(factor)");
  if (op == ReduceOp::custom && reduction.function() == nullptr) reject("op=custom needs Reduction::custom(function)");
  if (op == ReduceOp::custom && reduction.dtype() != call_.collective.dtype) {
    reject("op is a function of {}, but the tensor is {}", reduction.dtype(), call_.collective.dtype);
  }
}

/// Ranks compare the size of their structs too. That of a message is in its shape, and so is that of uneven parts.
[[gnu::noinline]] void CallBuilder::check_structs() {
  const Collective& call = call_.collective;
  const std::int64_t width = call.reduction.width();
  if (reduces(call.kind)) {
    if (width < 1 || width > Reduction::max_struct_bytes)
      raise(errc::unsupported, "structs of 1 to {} bytes can be reduced, but these have {}",
            Reduction::max_struct_bytes, width);
    if (struct_bytes_ != 0 && (call.reduction.op() != ReduceOp::custom || width != struct_bytes_))
      reject("its structs have {} bytes, so op must be a Reduction::custom for their type", struct_bytes_);
    const auto is_whole = [width](std::int64_t bytes) { return bytes % width == 0; };
    if (!is_whole(call.count) || !std::ranges::all_of(call.input_counts, is_whole))
      reject("op is a function of structs of {} bytes, but the tensor or a part of it does not hold a whole number",
             width);
    hash_into_signature(width);
  } else if (!counts_ && !is_point_to_point(kind_)) {
    hash_into_signature(struct_bytes_);
  }
}

void CallBuilder::set_reduction(const Reduction& reduction) {
  const ReduceOp op = reduction.op();
  const DType dtype = collective().dtype;
  if (op >= ReduceOp::premul_sum) check_reduction_argument(reduction);
  if (!kernels::is_defined(op, dtype)) raise(errc::unsupported, "op={} is not defined for {}", op, dtype);
  collective().reduction = reduction;
}

void CallBuilder::hash_into_signature(std::uint64_t value) noexcept { digest_ = mix(digest_, value); }

void CallBuilder::exchange_sizes(std::vector<std::int64_t> sizes, std::shared_ptr<runtime::CallHooks> hooks) {
  call_.sizes = std::move(sizes);
  hooks_ = std::move(hooks);
  counts_ = Counts::dynamic;
}

void CallBuilder::set_monitored() noexcept {
  counts_ = Counts::monitored;
  run_natively();
}

void CallBuilder::check_backend(const BackendInfo& backend) const {
  const Collective& call = call_.collective;
  const bool is_native =
      is_point_to_point(kind_) || (is_native_ && operation_->runner_kind == runtime::RunnerKind::backend);
  if (is_native || backend.supports(call.kind, call.dtype, call.reduction.op())) return;
  raise(errc::unsupported, "the {} backend cannot run {} of {}{}", backend.name, name_of(call.kind), call.dtype,
        reduces(call.kind) ? fmt::format(" with op={}", call.reduction.op()) : "");
}

bool CallBuilder::overlaps_unsafely() const {
  const Collective& call = call_.collective;
  if (call.is_in_place || !call.input.may_overlap(call.output)) return false;
  if (call.kind == CallKind::all_gather || call.kind == CallKind::gather) {
    return !is_own_share(call.input, call.output, call, call.output_counts, rank());
  }
  if (call.kind == CallKind::reduce_scatter || call.kind == CallKind::scatter) {
    return !is_own_share(call.output, call.input, call, call.input_counts, rank());
  }
  return true;
}

inline void CallBuilder::sign_call() noexcept {
  Signature& signature = call_.signature;
  sign(collective(), signature);
  signature.digest = digest_ + group_.backend_digest;
  if (counts_) {
    signature.kind = kind_;
    signature.counts = *counts_;
    signature.count = 0;
    if (has_root(kind_)) signature.root = collective().root;  // Its data may move as a kind that has none.
  }
  if (call_.object_type) sign_objects(*call_.object_type, signature);
}

BuiltCall CallBuilder::finish() {
  if (struct_bytes_ != 0 || collective().reduction.width() != 1) [[unlikely]] {
    check_structs();
  }
  const bool is_plain = !operation_ && !counts_ && !call_.object_type && !hooks_ && (is_native_ || group_.is_native) &&
                        !group_.settings.observer && !group_.communicator->has_backlog();
  if (!is_plain || !native::ShortCall::suits(call_, group_.communicator->members) || overlaps_unsafely()) {
    return finish_checked_operation();
  }
  sign_call();
  return {std::make_unique<runtime::FastCall>(group_.scheduler, *group_.communicator, std::move(call_), options_),
          /*is_fast=*/true};
}

[[gnu::noinline]] BuiltCall CallBuilder::finish_checked_operation() {
  operation().copies_input = overlaps_unsafely();
  if (is_gpu_call()) [[unlikely]] {
    check_backend(gpu_call_builder::backend_of(group_));
    hash_into_signature(gpu_call_builder::finish(group_, call_, *operation_));
  } else if (const BackendInfo* claimant = operation_->device_backend) {
    device_calls::check(group_, collective(), *claimant, counts_.has_value(), operation_->copies_input);
    check_backend(*claimant);
    hash_into_signature(mix_all(static_cast<int>(collective().device.type), claimant->name));
  } else if (group_.backend.create && !takes(group_.backend, collective())) {
    run_natively();
  } else if (group_.backend.can_run) {
    check_backend(group_.backend);
  }
  sign_call();
  return finish_operation();
}

BuiltCall CallBuilder::finish_operation() {
  runtime::Operation& described = operation();
  described.call = std::move(call_);
  described.site = options_.site;
  described.timeout = options_.timeout.limit();
  described.hooks = std::move(hooks_);
  if (is_native_ && described.runner_kind == runtime::RunnerKind::backend)
    described.runner_kind = runtime::RunnerKind::native;
  described.seal();
  return {std::move(operation_), /*is_fast=*/false};
}

BuiltCall CallBuilder::finish_rejected(errc cause) {
  collective().kind = CallKind::barrier;
  call_.signature = {.kind = kind_,
                     .counts = Counts::rejected,
                     .digest = cause == errc::exhausted ? native::rejected_as_exhausted : 0};
  run_natively();
  return finish_operation();
}

}  // namespace tutti
