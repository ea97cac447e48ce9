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

  /// Room for a result of which a peer may give a part. The fake backend would leave that part as it was.
  [[nodiscard]] Tensor new_output(const Input& like, const Shape& shape) const {
    const Tensor& model = like.unfinished();
    return group_.communicator->is_fake() ? model.new_zeros(shape) : model.new_empty(shape);
  }

  /// The first dtype is the call's, and the rest must equal it.
  void use_dtype(DType dtype);
  /// These add a tensor to the end of the input or the output, or of both.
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
  /// The call announces `sizes`, one per rank, and `hooks` makes room for what it is told.
  void exchange_sizes(std::vector<std::int64_t> sizes, std::shared_ptr<runtime::CallHooks> hooks);

  /// Makes a barrier a monitored one.
  void set_monitored() noexcept;

  /// Completes the signature.
  std::unique_ptr<runtime::Operation> finish();
  /// In place of that: a call that only says that it was refused.
  std::unique_ptr<runtime::Operation> finish_rejected(errc cause);

 private:
  void use_tensor(const Input& tensor, std::vector<Tensor> GpuOperands::* side);
  void use_gpu(const Input& tensor, std::vector<Tensor> GpuOperands::* side);
  void finish_for_gpu();
  void check_backend(const BackendInfo& backend) const;
  [[nodiscard]] bool overlaps_unsafely() const;

  const detail::GroupCore& group_;
  std::unique_ptr<runtime::Operation> operation_;
  CallKind kind_;  // As the user called it. A call that learns its sizes may move its data as another kind.
  std::uint64_t digest_ = 0;
  bool has_dtype_ = false;
  bool has_tensor_ = false;
  std::optional<Counts> counts_;  // Unless they follow from the kind.
};

}  // namespace tutti
