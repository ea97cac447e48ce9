#pragma once

#include <tutti/calls.hpp>

#include "group/core.hpp"

namespace tutti {

/// A call that is being validated and described. Every member throws if an argument is bad, so that no layer below
/// has to look again.
class CallBuilder {
 public:
  CallBuilder(const detail::GroupCore& group, CallKind kind, const CallOptions& options);

  [[nodiscard]] int rank() const noexcept { return group_.members().rank; }
  [[nodiscard]] int size() const noexcept { return group_.members().size(); }
  [[nodiscard]] const detail::GroupCore& group() const noexcept { return group_; }
  [[nodiscard]] runtime::Operation& operation() noexcept { return *operation_; }
  [[nodiscard]] Collective& collective() noexcept { return operation_->call.collective; }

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
  /// Makes the call wait for the tensor's producer, and count as a handle of that, even if only other ranks use it.
  void await(const Input& tensor);
  /// Makes the output the input as it stands.
  void keep_input();

  /// Sets the root, or the other rank of a message. Errors name `argument`.
  void set_root(int root, std::string_view argument = "root");
  void set_reduction(const Reduction& reduction);
  /// Adds to what the ranks must agree on.
  void hash_into_signature(std::uint64_t value) noexcept;
  /// The call announces `sizes`, one per rank, and `hooks` allocates the output from those that come.
  void exchange_sizes(std::vector<std::int64_t> sizes, std::shared_ptr<runtime::CallHooks> hooks);

  /// Has the native backend run the call, whatever the group's backend.
  void run_natively() noexcept { operation_->runner_kind = runtime::RunnerKind::native; }
  /// Makes a barrier a monitored one.
  void set_monitored() noexcept;

  /// Completes the signature, and gives the call.
  std::unique_ptr<runtime::Operation> finish();
  /// In place of `finish`: gives a call that only says that it was rejected.
  std::unique_ptr<runtime::Operation> finish_rejected(errc cause);

 private:
  void use_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side);
  [[nodiscard]] bool is_gpu_call() const noexcept { return operation_->runner_kind == runtime::RunnerKind::gpu; }
  void check_backend(const BackendInfo& backend) const;
  [[nodiscard]] bool overlaps_unsafely() const;

  const detail::GroupCore& group_;
  std::unique_ptr<runtime::Operation> operation_;
  CallKind kind_;  // As the user called it. A call with dynamic sizes may move its data as another kind.
  std::uint64_t digest_ = 0;
  bool has_dtype_ = false;
  bool has_tensor_ = false;
  std::optional<Counts> counts_;  // Set unless it follows from the kind.
};

}  // namespace tutti
