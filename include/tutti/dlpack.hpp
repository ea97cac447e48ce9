#pragma once

// Tensors to and from other frameworks, without a copy. Only a program that includes this needs DLPack, from 0.6 on.

#include <tutti/detail/dlpack_conversion.hpp>

#include <concepts>
#include <memory>

namespace tutti {

/// `DLManagedTensor`, or from DLPack 1.0 on, `DLManagedTensorVersioned`.
template <class Managed>
concept ManagedDLTensor = requires(Managed* managed) {
  { managed->dl_tensor } -> std::same_as<DLTensor&>;
  managed->deleter(managed);
};

/// A view of `source`, whose elements must outlive it and its views. Lanes become one more dimension, the last.
/// A tensor on a GPU belongs to `stream`, on which it must be ready to use. Pinned memory counts as the CPU's.
///
/// Failure:  `errc::unsupported` for a device, dtype or number of dimensions that Tutti lacks, and otherwise
///           `errc::invalid_argument`.
inline Tensor borrow_dlpack(const DLTensor& source, Stream stream = {}) {
  return detail::dlpack::view_of(source, nullptr, stream);
}

/// A tensor that takes ownership of `source`, and is read-only if `source` says so.
///
/// Lifetime: the deleter runs exactly once: when the last view and the last call on it have gone, on whichever thread
///           that is, or else before this throws.
template <ManagedDLTensor Managed>
Tensor from_dlpack(Managed* source, Stream stream = {}) {
  if (source == nullptr) throw Error(errc::invalid_argument, "from_dlpack: source is null");
  const std::shared_ptr<Managed> owner(source, [](Managed* managed) {
    if (managed->deleter != nullptr) managed->deleter(managed);
  });
  if constexpr (detail::dlpack::Versioned<Managed>) {
    detail::dlpack::check_version(source->version.major, source->version.minor);
    if ((source->flags & detail::dlpack::read_only_flag) != 0) {
      return detail::dlpack::view_of(source->dl_tensor, owner, stream).as_read_only();
    }
  }
  return detail::dlpack::view_of(source->dl_tensor, owner, stream);
}

/// Describes `tensor` to another framework, which must call the result's deleter once, from any thread.
/// It orders no work on a GPU: the elements are ready on `tensor.stream()`.
///
/// Lifetime: until then it keeps owned storage alive. Borrowed memory stays the caller's to keep.
/// Failure:  `errc::invalid_argument` if `tensor` is read-only, which only `DLManagedTensorVersioned` can express.
template <ManagedDLTensor Managed = DLManagedTensor>
[[nodiscard]] Managed* to_dlpack(const Tensor& tensor) {
  struct Export {
    Tensor tensor;  // It holds the shape and the strides too.
    Managed managed{};
  };
  auto exported = std::make_unique<Export>();
  exported->tensor = tensor;
  Managed& managed = exported->managed;
  managed.dl_tensor = detail::dlpack::description_of(exported->tensor);
  if constexpr (detail::dlpack::Versioned<Managed>) {
    managed.version = {detail::dlpack::major_version, detail::dlpack::minor_version};
    managed.flags = tensor.is_read_only() ? detail::dlpack::read_only_flag : 0;
  } else if (tensor.is_read_only()) {
    throw Error(errc::invalid_argument,
                "to_dlpack: the tensor is read-only: export a clone(), or a DLManagedTensorVersioned");
  }
  managed.deleter = [](Managed* self) { delete static_cast<Export*>(self->manager_ctx); };
  managed.manager_ctx = exported.release();
  return &managed;
}

}  // namespace tutti
