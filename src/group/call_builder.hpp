#pragma once

#include <tutti/calls.hpp>

#include "group/core.hpp"

namespace tutti {

/// A call that has been described, and not started.
struct BuiltCall {
  std::unique_ptr<runtime::DescribedCall> call;
  bool is_fast;
};

/// A call that is being validated and described. Every member throws if an argument is bad, so that no layer below
/// has to look again.
class CallBuilder {
 public:
  /// `options` must outlive it.
  CallBuilder(const detail::GroupCore& group, CallKind kind, const CallOptions& options);

  [[nodiscard]] int rank() const noexcept { return group_.members().rank; }
  [[nodiscard]] int size() const noexcept { return group_.members().size(); }
  [[nodiscard]] const detail::GroupCore& group() const noexcept { return group_; }
  [[nodiscard]] Call& call() noexcept { return call_; }
  [[nodiscard]] Collective& collective() noexcept { return call_.collective; }

  /// A new tensor for a result of which a peer may give a part. The fake backend would leave that part as it was.
  [[nodiscard]] Tensor new_output(const Input& like, const Shape& shape) const {
    const Tensor& model = like.unfinished();
    return group_.has_real_peers() ? model.new_empty(shape) : model.new_zeros(shape);
  }

  /// Sets the call's dtype, or throws if it has another.
  void use_dtype(DType dtype);
  /// `read` adds a tensor to the end of the input, `write` to that of the output, and `update` to both.
  void read(const Input& tensor);
  void write(const Input& tensor);
  void update(const Input& tensor);
  /// `write`, for a new tensor with the dtype of the input.
  void write_new(const Tensor& output);
  /// Makes the call wait for the tensor's producer, and count as a handle of that, even if only other ranks use it.
  void await(const Input& tensor);
  /// Makes a tensor both the input and the output, which will not be written.
  void keep(const Input& tensor);

  /// Sets the root, or the other rank of a message. Errors name `argument`.
  void set_root(int root, std::string_view argument = "root");
  void set_reduction(const Reduction& reduction);
  /// Has the ranks compare the structs of `tensor` alone, which all of them have. Call it after the last tensor.
  void compare_structs_of(const Input& tensor) noexcept { struct_bytes_ = tensor.struct_bytes(); }
  /// Adds to what the ranks must agree on.
  void hash_into_signature(std::uint64_t value) noexcept;
  void set_hooks(std::shared_ptr<runtime::CallHooks> hooks) noexcept { hooks_ = std::move(hooks); }
  /// The call announces `sizes`, one per rank, and `hooks` allocates the output from those that come.
  void exchange_sizes(std::vector<std::int64_t> sizes, std::shared_ptr<runtime::CallHooks> hooks);

  /// Has the native backend run the call, whatever the group's backend.
  void run_natively() noexcept { is_native_ = true; }
  /// Makes a barrier a monitored one.
  void set_monitored() noexcept;

  /// Completes the signature, and gives the call: a fast one if it is short, and needs nothing that only operations
  /// have.
  BuiltCall finish();
  /// In place of `finish`: gives a call that only says that it was rejected.
  BuiltCall finish_rejected(errc cause);

 private:
  void use_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side);
  [[nodiscard]] bool is_gpu_call() const noexcept {
    return operation_ && operation_->runner_kind == runtime::RunnerKind::gpu;
  }
  runtime::Operation& operation();
  void use_unusual_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side);
  void use_structs(std::int64_t bytes);
  void check_structs();
  void check_reduction_argument(const Reduction& reduction) const;
  void sign_call() noexcept;
  BuiltCall finish_checked_operation();
  BuiltCall finish_operation();
  void check_backend(const BackendInfo& backend) const;
  [[nodiscard]] bool overlaps_unsafely() const;

  const detail::GroupCore& group_;
  const CallOptions& options_;
  Call call_;
  std::shared_ptr<runtime::CallHooks> hooks_;
  std::unique_ptr<runtime::Operation> operation_;  // Made at the first sign that the call cannot be a fast one.
  CallKind kind_;  // As the user called it. A call with dynamic sizes may move its data as another kind.
  std::uint64_t digest_ = 0;
  std::int64_t struct_bytes_ = 0;  // The size of the structs that its tensors were made from, if any were.
  bool has_dtype_ = false;
  bool has_tensor_ = false;
  bool is_native_;
  std::optional<Counts> counts_;  // Set unless it follows from the kind.
};

}  // namespace tutti
