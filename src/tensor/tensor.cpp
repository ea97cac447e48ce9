// Making, reading and copying tensors. Their views are in views.cpp.

#include <tutti/format.hpp>
#include <tutti/tensor.hpp>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/raise.hpp"
#include "tensor/geometry.hpp"
#include "tensor/gpu_copy.hpp"
#include "tensor/layout.hpp"
#include "tensor/storage.hpp"

namespace tutti {
namespace {

void check_address(const void* data, const Shape& shape, DType dtype) {
  if (data == nullptr) reject("data is null, but shape {} has elements", shape);
  const std::size_t alignment = visit_dtype(dtype, []<class T>(std::type_identity<T>) { return alignof(T); });
  if ((reinterpret_cast<std::uintptr_t>(data) & (alignment - 1)) != 0) {
    reject("data {} is not aligned to the {} bytes that {} needs", data, alignment, dtype);
  }
}

/// Validates `device` and `stream`, and returns whether the device is a CUDA GPU.
bool check_device(Device device, Stream stream) {
  if (device.type == DeviceType::cuda) {
    cuda::check_queue({.device = device.index, .stream = stream});
  } else if (device.type != DeviceType::xpu && (device != Device() || stream != nullptr)) {
    reject("a tensor on the CPU has device index 0, and no stream");
  }
  return device.type == DeviceType::cuda;
}

void check_reachable(Device device) {
  if (device.type == DeviceType::xpu)
    raise(errc::unsupported, "Tutti cannot allocate or copy the memory of {}", device);
}

bool is_row_major(const Shape& shape, const Strides& strides) {
  std::int64_t expected = 1;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] != 1 && strides[dim] != expected) return false;
    expected *= shape[dim];
  }
  return true;
}

/// Copies between tensors that have the same dtype and number of elements, at least one, and do not overlap.
void copy_disjoint(const Tensor& to, const Tensor& from) {
  if (to.device().type == DeviceType::cuda) return copy_on_gpu(to, from);
  const ElementLayout sink(to);
  const ElementLayout source(from);
  const std::int64_t count = to.numel();
  if (to.is_contiguous()) {
    source.read(0, count, static_cast<std::byte*>(to.mutable_data()));
  } else if (from.is_contiguous()) {
    sink.write(0, count, static_cast<const std::byte*>(from.data()));
  } else {
    std::array<std::byte, 4096> packed{};
    const auto step = static_cast<std::int64_t>(packed.size() / size_of(to.dtype()));
    for (std::int64_t first = 0; first < count; first += step) {
      const std::int64_t length = std::min(step, count - first);
      source.read(first, length, packed.data());
      sink.write(first, length, packed.data());
    }
  }
}

}  // namespace

Tensor::Tensor(std::shared_ptr<void>&& owner, void* data, const Shape& shape, std::int64_t count, DType dtype) noexcept
    : owner_(std::move(owner)),
      data_(static_cast<std::byte*>(data)),
      numel_(count),
      dtype_(dtype),
      borrowed_(owner_.use_count() == 0),
      shape_(shape),
      strides_(shape) {
  make_dense(shape, strides_);
}

[[gnu::flatten]] Tensor Tensor::allocate(const Shape& shape, DType dtype, bool is_zeroed) {
  const std::int64_t count = checked_numel(shape, dtype);
  std::shared_ptr<void> storage = allocate_storage(count * size_of(dtype), is_zeroed ? Fill::zeros : Fill::unspecified);
  void* data = storage.get();
  return {std::move(storage), data, shape, count, dtype};
}

Tensor Tensor::zeros(const Shape& shape, DType dtype) { return allocate(shape, dtype, /*is_zeroed=*/true); }

Tensor Tensor::empty(const Shape& shape, DType dtype) { return allocate(shape, dtype, /*is_zeroed=*/false); }

Tensor Tensor::zeros(const Shape& shape, DType dtype, Device device, Stream stream) {
  if (device == Device() && stream == nullptr) return zeros(shape, dtype);
  Tensor tensor = empty(shape, dtype, device, stream);
  if (tensor.numel_ != 0) cuda::fill_with_zeros(tensor.data_, tensor.nbytes(), queue_of(tensor));
  return tensor;
}

Tensor Tensor::empty(const Shape& shape, DType dtype, Device device, Stream stream) {
  check_reachable(device);
  if (!check_device(device, stream)) return empty(shape, dtype);
  const std::shared_ptr<void> storage =
      cuda::allocate(checked_numel(shape, dtype) * size_of(dtype), {.device = device.index, .stream = stream});
  Tensor tensor = adopt(storage, storage.get(), shape, dtype);
  tensor.device_ = device;
  tensor.stream_ = stream;
  return tensor;
}

Tensor Tensor::borrow(void* data, const Shape& shape, DType dtype, Device device, Stream stream) {
  checked_numel(shape, dtype);
  return adopt(nullptr, data, shape, dtype, dense_strides(shape), device, stream);
}

Tensor Tensor::adopt(std::shared_ptr<void> owner, void* data, const Shape& shape, DType dtype, const Strides& strides,
                     Device device, Stream stream) {
  Tensor tensor = adopt(std::move(owner), data, shape, dtype, strides);
  if (check_device(device, stream) && tensor.numel_ != 0) cuda::check_pointer(data, device.index);
  tensor.device_ = device;
  tensor.stream_ = stream;
  return tensor;
}

Tensor Tensor::on_stream(Stream stream) const {
  check_device(device_, stream);
  Tensor tensor = *this;
  tensor.stream_ = stream;
  return tensor;
}

Tensor Tensor::borrow(void* data, const Shape& shape, DType dtype) { return adopt(nullptr, data, shape, dtype); }

Tensor Tensor::borrow(void* data, const Shape& shape, DType dtype, const Strides& strides) {
  return adopt(nullptr, data, shape, dtype, strides);
}

Tensor Tensor::borrow(const void* data, const Shape& shape, DType dtype) {
  Tensor tensor = borrow(const_cast<void*>(data), shape, dtype);
  tensor.read_only_ = true;
  return tensor;
}

Tensor Tensor::borrow(const void* data, const Shape& shape, DType dtype, const Strides& strides) {
  Tensor tensor = borrow(const_cast<void*>(data), shape, dtype, strides);
  tensor.read_only_ = true;
  return tensor;
}

Tensor Tensor::adopt(std::shared_ptr<void> owner, void* data, const Shape& shape, DType dtype) {
  const std::int64_t count = checked_numel(shape, dtype);
  if (count != 0) check_address(data, shape, dtype);
  return {std::move(owner), data, shape, count, dtype};
}

Tensor Tensor::adopt(std::shared_ptr<void> owner, void* data, const Shape& shape, DType dtype, const Strides& strides) {
  Tensor tensor = adopt(std::move(owner), data, shape, dtype);
  checked_offsets(shape, strides, dtype);
  tensor.set_geometry(shape, strides);
  return tensor;
}

void Tensor::set_geometry(const Shape& shape, const Strides& strides) {
  numel_ = checked_numel(shape, dtype_);
  contiguous_ = numel_ == 0 || is_row_major(shape, strides);
  shape_ = shape;
  strides_ = strides;
}

std::int64_t Tensor::size(std::int64_t dim) const { return shape_[wrap_dim(dim, ndim())]; }

std::byte* Tensor::address_of(const Shape& indices) const {
  if (indices.size() != shape_.size()) reject("indices {} need one entry for each size of shape {}", indices, shape_);
  std::int64_t offset = 0;
  for (std::size_t dim = 0; dim < indices.size(); ++dim) {
    if (indices[dim] < 0 || indices[dim] >= shape_[dim]) reject("indices {} are outside shape {}", indices, shape_);
    offset += indices[dim] * strides_[dim];
  }
  return data_ + (offset * static_cast<std::int64_t>(size_of(dtype_)));
}

Tensor Tensor::clone() const {
  Tensor copy = new_empty(shape_);
  if (numel_ != 0) copy_disjoint(copy, *this);
  return copy;
}

Tensor Tensor::contiguous() const { return contiguous_ ? *this : clone(); }

void Tensor::copy_from(const Tensor& source) const {
  if (source.device_.type != device_.type) {
    reject("copy_from: source is on {}, not {}: use cuda::copy", source.device_, device_);
  }
  check_reachable(device_);
  check_copy(*this, source, "copy_from");
  if (numel_ == 0) return;
  if (contiguous_ && source.contiguous_ && device_.type == DeviceType::cpu) {
    std::memmove(data_, source.data_, nbytes());
  } else {
    copy_disjoint(*this, may_overlap(*this, source) ? source.clone() : source);
  }
}

void Tensor::check_structs(std::size_t bytes, std::size_t alignment) const {
  if (ndim() == 0 || std::cmp_not_equal(size(-1), bytes))
    reject("the tensor's shape is {}, so its rows are not structs of {} bytes", shape_, bytes);
  if (!contiguous_) reject_span();
  if (reinterpret_cast<std::uintptr_t>(data_) % alignment != 0)
    reject("the tensor's data is not aligned to the {} bytes that the struct needs", alignment);
}

void Tensor::reject_type(DType asked) const { reject("the tensor's dtype is {}, not {}", dtype_, asked); }

void Tensor::reject_device() const {
  check_reachable(device_);
  reject("the elements are on {}, where the host cannot reach them: copy them with cuda::to_host", device_);
}

void Tensor::reject_write() const {
  reject("the {} tensor of shape {} is read-only: read it through a const element type, or write to a clone()", dtype_,
         shape_);
}

void Tensor::reject_span() const {
  reject("span: the tensor of shape {} and strides {} is not contiguous; call contiguous() first", shape_, strides_);
}

}  // namespace tutti
