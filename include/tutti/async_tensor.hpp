#pragma once

#include <tutti/async.hpp>
#include <tutti/format.hpp>
#include <tutti/tensor.hpp>

namespace tutti {

class TUTTI_MUST_AWAIT AsyncDistTensor;

/// A tensor whose elements may still be on their way. Its shape is known at once, its views do not wait, and it can
/// be the input of another collective. Whatever reaches the elements blocks first, as `wait` does; in a coroutine,
/// `co_await` it before that.
class TUTTI_MUST_AWAIT AsyncTensor : public Async<Tensor> {
 public:
  /// A tensor that is ready.
  AsyncTensor(Tensor tensor = {}) : AsyncTensor(Work(), std::move(tensor)) {}

  /// `tensor`, once `work` has filled it.
  AsyncTensor(const Work& work, Tensor tensor)
      : Async({work.future().handle, std::make_shared<detail::Slot<Tensor>>(std::move(tensor))}) {}

  /// For Tutti's own use.
  AsyncTensor(detail::Handle work, std::shared_ptr<const detail::Slot<Tensor>> tensor) noexcept
      : Async({std::move(work), std::move(tensor)}) {}

  /// The tensor's description is as for `Tensor`, and does not wait.
  [[nodiscard]] DType dtype() const noexcept { return unfinished().dtype(); }
  [[nodiscard]] Device device() const noexcept { return unfinished().device(); }
  [[nodiscard]] Stream stream() const noexcept { return unfinished().stream(); }
  [[nodiscard]] const Shape& shape() const noexcept { return unfinished().shape(); }
  [[nodiscard]] const Strides& strides() const noexcept { return unfinished().strides(); }
  [[nodiscard]] int ndim() const noexcept { return unfinished().ndim(); }
  [[nodiscard]] std::int64_t size(std::int64_t dim) const { return unfinished().size(dim); }
  [[nodiscard]] std::int64_t numel() const noexcept { return unfinished().numel(); }
  [[nodiscard]] std::int64_t nbytes() const noexcept { return unfinished().nbytes(); }
  [[nodiscard]] bool is_contiguous() const noexcept { return unfinished().is_contiguous(); }

  /// Views do not wait. Each is a handle of the same operation.
  [[nodiscard]] AsyncTensor reshape(const Shape& shape) const { return {work(), unfinished().reshape(shape)}; }
  [[nodiscard]] AsyncTensor narrow(std::int64_t dim, std::int64_t start, std::int64_t length) const {
    return {work(), unfinished().narrow(dim, start, length)};
  }
  [[nodiscard]] AsyncTensor select(std::int64_t dim, std::int64_t index) const {
    return {work(), unfinished().select(dim, index)};
  }
  [[nodiscard]] AsyncTensor transpose(std::int64_t a, std::int64_t b) const {
    return {work(), unfinished().transpose(a, b)};
  }
  [[nodiscard]] AsyncTensor permute(const Shape& order) const { return {work(), unfinished().permute(order)}; }
  [[nodiscard]] AsyncTensor unsqueeze(std::int64_t dim) const { return {work(), unfinished().unsqueeze(dim)}; }
  [[nodiscard]] AsyncTensor expand(const Shape& shape) const { return {work(), unfinished().expand(shape)}; }
  [[nodiscard]] std::vector<AsyncTensor> chunk(std::int64_t count, std::int64_t dim = 0) const {
    return views(unfinished().chunk(count, dim));
  }
  [[nodiscard]] std::vector<AsyncTensor> split(std::span<const std::int64_t> sizes, std::int64_t dim = 0) const {
    return views(unfinished().split(sizes, dim));
  }

  /// Access to the elements waits, and throws if the operation has failed.
  [[nodiscard]] const void* data() const { return wait().data(); }
  template <Element T>
  [[nodiscard]] std::span<T> span() const {
    return wait().span<T>();
  }
  template <Element T, std::integral... Indices>
  [[nodiscard]] T& at(Indices... indices) const {
    return wait().at<T>(indices...);
  }
  template <Element T>
  [[nodiscard]] std::vector<T> to_vector() const {
    return wait().to_vector<T>();
  }
  [[nodiscard]] Tensor clone() const { return wait().clone(); }
  [[nodiscard]] Tensor contiguous() const { return wait().contiguous(); }
  operator Tensor() const { return wait(); }

 private:
  friend class Input;

  [[nodiscard]] const Tensor& unfinished() const noexcept {
    return static_cast<const detail::Slot<Tensor>&>(*future_.source).value;
  }

  [[nodiscard]] std::vector<AsyncTensor> views(const std::vector<Tensor>& parts) const {
    std::vector<AsyncTensor> pending;
    pending.reserve(parts.size());
    for (const Tensor& part : parts) pending.emplace_back(work(), part);
    return pending;
  }
};

/// Blocks until `tensor` is ready, as `tensor.wait()` does.
inline Tensor wait_tensor(const AsyncTensor& tensor) { return tensor.wait(); }

}  // namespace tutti

/// Printing waits.
template <>
struct fmt::formatter<tutti::AsyncTensor> : fmt::formatter<tutti::Tensor> {
  template <class Context>
  auto format(const tutti::AsyncTensor& tensor, Context& context) const {
    return fmt::formatter<tutti::Tensor>::format(tensor.wait(), context);
  }
};
