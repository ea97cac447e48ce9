#include "tensors.hpp"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <numeric>
#include <optional>

namespace tutti::pytorch {
namespace {

std::optional<DType> equal_dtype(at::ScalarType type) noexcept {
  switch (type) {
    case at::kBool: return DType::boolean;
    case at::kChar: return DType::i8;
    case at::kByte: return DType::u8;
    case at::kShort: return DType::i16;
    case at::kUInt16: return DType::u16;
    case at::kInt: return DType::i32;
    case at::kUInt32: return DType::u32;
    case at::kLong: return DType::i64;
    case at::kUInt64: return DType::u64;
    case at::kHalf: return DType::f16;
    case at::kBFloat16: return DType::bf16;
    case at::kFloat: return DType::f32;
    case at::kDouble: return DType::f64;
    case at::kComplexFloat: return DType::complex64;
    case at::kComplexDouble: return DType::complex128;
    case at::kFloat8_e4m3fn: return DType::f8_e4m3;
    case at::kFloat8_e5m2: return DType::f8_e5m2;
    default: return std::nullopt;
  }
}

/// A dtype that Tutti lacks moves as the unsigned integer of its size.
DType dtype_to_move(const at::Tensor& tensor) {
  if (const std::optional<DType> dtype = equal_dtype(tensor.scalar_type())) return *dtype;
  for (const DType dtype : {DType::u8, DType::u16, DType::u32, DType::u64}) {
    if (size_of(dtype) == tensor.itemsize()) return dtype;
  }
  TORCH_CHECK(false, "Tutti cannot move tensors of ", tensor.scalar_type());
}

struct Dimensions {
  c10::DimVector sizes;
  c10::DimVector strides;
};

/// Drops dimensions of one element, and merges each that continues the one before it.
Dimensions fewest_dimensions(const at::Tensor& tensor, Operands::Rows rows) {
  Dimensions found;
  const std::size_t kept = rows == Operands::Rows::kept && tensor.dim() > 0 ? 1 : 0;
  for (std::int64_t dim = 0; dim < tensor.dim(); ++dim) {
    const std::int64_t size = tensor.size(dim);
    const std::int64_t stride = tensor.stride(dim);
    if (size == 1 && found.sizes.size() >= kept) continue;
    if (found.sizes.size() > kept && found.strides.back() == size * stride) {
      found.sizes.back() *= size;
      found.strides.back() = stride;
    } else {
      found.sizes.push_back(size);
      found.strides.push_back(stride);
    }
  }
  return found.sizes.empty() ? Dimensions{{1}, {1}} : found;
}

/// From the first element to the end of the last. PyTorch has no negative strides.
std::size_t extent_bytes(const Tensor& view) {
  std::int64_t last = 0;
  for (int dim = 0; dim < view.ndim(); ++dim) last += (view.shape()[dim] - 1) * view.strides()[dim];
  return (last + 1) * size_of(view.dtype());
}

}  // namespace

Tensor Operands::view(const at::Tensor& tensor, Rows rows, bool is_output) {
  TORCH_CHECK(tensor.is_cpu(), "Tutti's backend takes tensors on the CPU, but one is on ", tensor.device());
  TORCH_CHECK(tensor.layout() == at::kStrided, "Tutti's backend takes a ", tensor.layout(),
              " tensor only in all_reduce, and only in the COO layout");
  const DType dtype = dtype_to_move(tensor);
  if (tensor.numel() == 0) {
    return Tensor::empty({rows == Rows::kept ? tensor.size(0) : 0, 0}, dtype);
  }
  const auto [sizes, strides] = fewest_dimensions(tensor, rows);
  if (sizes.size() > Shape::max_dims) {
    const at::Tensor copy = tensor.detach().contiguous();
    if (is_output) staged.emplace_back(tensor, copy);
    return view(copy, rows, is_output);
  }
  // Asking for a pointer to write through would end the sharing of a copy-on-write input.
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-const-cast): the view of an input is read-only.
  void* data = is_output ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr());
  const Tensor adopted = Tensor::adopt(std::make_shared<c10::Storage>(tensor.storage()), data, Shape(std::span(sizes)),
                                       dtype, Strides(std::span(strides)));
  return is_output ? adopted : adopted.as_read_only();
}

std::vector<Tensor> Operands::inputs(at::TensorList tensors) {
  std::vector<Tensor> views;
  for (const at::Tensor& tensor : tensors) views.push_back(input(tensor));
  return views;
}

std::vector<Tensor> Operands::outputs(at::TensorList tensors) {
  std::vector<Tensor> views;
  for (const at::Tensor& tensor : tensors) views.push_back(output(tensor));
  return views;
}

std::vector<Tensor> Operands::separate_outputs(at::TensorList tensors) {
  std::vector<Tensor> views = outputs(tensors);
  std::vector<std::size_t> by_address(views.size());
  std::iota(by_address.begin(), by_address.end(), 0);
  const auto start_of = [&](std::size_t index) { return reinterpret_cast<std::uintptr_t>(views[index].data()); };
  std::ranges::sort(by_address, {}, start_of);
  std::uintptr_t taken_until = 0;
  for (const std::size_t index : by_address) {
    if (views[index].numel() == 0) continue;
    if (start_of(index) >= taken_until) {
      taken_until = start_of(index) + extent_bytes(views[index]);
    } else {
      const at::Tensor copy = tensors[index].detach().clone(at::MemoryFormat::Contiguous);
      staged.emplace_back(tensors[index], copy);
      views[index] = output(copy);
    }
  }
  return views;
}

const at::Tensor& only(at::TensorList tensors) {
  TORCH_CHECK(tensors.size() == 1, "Tutti's backend takes one tensor from each rank, but got ", tensors.size());
  return tensors.front();
}

at::Tensor copy_to_torch(const Tensor& tensor, at::IntArrayRef sizes, at::ScalarType type) {
  return at::from_blob(tensor.mutable_data(), sizes, type).clone();
}

Reduction reduction_of(const c10d::ReduceOp& op, at::TensorList tensors) {
  for (const at::Tensor& tensor : tensors) {
    TORCH_CHECK(equal_dtype(tensor.scalar_type()), "Tutti cannot reduce tensors of ", tensor.scalar_type());
  }
  switch (op.op_) {
    case c10d::ReduceOp::SUM: return ReduceOp::sum;
    case c10d::ReduceOp::AVG: return ReduceOp::avg;
    case c10d::ReduceOp::PRODUCT: return ReduceOp::product;
    case c10d::ReduceOp::MIN: return ReduceOp::min;
    case c10d::ReduceOp::MAX: return ReduceOp::max;
    case c10d::ReduceOp::BAND: return ReduceOp::band;
    case c10d::ReduceOp::BOR: return ReduceOp::bor;
    case c10d::ReduceOp::BXOR: return ReduceOp::bxor;
    default: break;
  }
  const auto* factor = dynamic_cast<const c10d::NCCLPreMulSumSupplement*>(op.supplement_.get());
  TORCH_CHECK(op.op_ == c10d::ReduceOp::PREMUL_SUM && factor != nullptr, "Tutti does not know this ReduceOp");
  return Reduction::premul_sum(factor->tensor_factor.defined() ? factor->tensor_factor.item<double>()
                                                               : factor->double_factor);
}

}  // namespace tutti::pytorch
