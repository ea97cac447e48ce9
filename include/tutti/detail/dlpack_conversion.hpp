#pragma once

// Between `DLTensor` and `Tensor`. It is inline so that the library is built without DLPack, and suits any version.

#include <dlpack/dlpack.h>
#include <fmt/format.h>
#include <tutti/tensor.hpp>

#include <array>
#include <bit>
#include <cstdint>
#include <span>

namespace tutti::detail::dlpack {

// What DLPack has added since 0.6 is given by number. The newest of it, the 8-bit floats, came with 1.1.
inline constexpr std::uint32_t major_version = 1;
inline constexpr std::uint32_t minor_version = 1;
inline constexpr std::uint64_t read_only_flag = 1;
inline constexpr std::uint8_t bool_code = 6;
inline constexpr std::uint8_t float8_e4m3fn_code = 10;
inline constexpr std::uint8_t float8_e5m2_code = 12;

template <class Managed>
concept Versioned = requires(Managed managed) { managed.version.major; };

struct TypeCode {
  DType dtype;
  std::uint8_t code;
};

inline constexpr auto type_codes = std::to_array<TypeCode>({
    {DType::boolean, bool_code},
    {DType::i8, kDLInt},
    {DType::i16, kDLInt},
    {DType::i32, kDLInt},
    {DType::i64, kDLInt},
    {DType::u8, kDLUInt},
    {DType::u16, kDLUInt},
    {DType::u32, kDLUInt},
    {DType::u64, kDLUInt},
    {DType::f16, kDLFloat},
    {DType::f32, kDLFloat},
    {DType::f64, kDLFloat},
    {DType::bf16, kDLBfloat},
    {DType::complex64, kDLComplex},
    {DType::complex128, kDLComplex},
    {DType::f8_e4m3, float8_e4m3fn_code},
    {DType::f8_e5m2, float8_e5m2_code},
});

template <class... Args>
[[noreturn]] void refuse(errc code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, "the DLPack tensor " + fmt::format(format, std::forward<Args>(args)...));
}

/// Under another major version, only the deleter may be touched.
inline void check_version(std::uint32_t major, std::uint32_t minor) {
  if (major != major_version) refuse(errc::unsupported, "has version {}.{}, not {}.x", major, minor, major_version);
}

inline DType dtype_from(DLDataType type) {
  for (const auto& [dtype, code] : type_codes) {
    if (code == type.code && size_of(dtype) * 8 == type.bits) return dtype;
  }
  refuse(errc::unsupported, "has type code {} with {} bits, which is no dtype of Tutti's", type.code, type.bits);
}

inline DLDataType type_from(DType dtype) {
  for (const TypeCode& known : type_codes) {
    if (known.dtype == dtype) return {known.code, static_cast<std::uint8_t>(size_of(dtype) * 8), 1};
  }
  reject_dtype(dtype);
}

inline Device device_from(const DLDevice& device) {
  // A newer producer may use a value that this header's enumeration cannot hold.
  const auto type = std::bit_cast<std::int32_t>(device.device_type);
  if (type == kDLCPU || type == kDLCUDAHost) return {};
  if (type == kDLCUDA || type == kDLCUDAManaged) return gpu(device.device_id);
  refuse(errc::unsupported, "has device type {}, which is neither the CPU nor CUDA", type);
}

/// In elements of one lane. `shape` ends with the lanes if there are several.
inline Strides strides_from(const DLTensor& source, const Shape& shape) {
  Strides strides = shape;
  const auto ndim = static_cast<std::size_t>(source.ndim);
  if (shape.size() > ndim) strides[ndim] = 1;
  for (std::size_t dim = ndim; dim-- > 0;) {
    bool overflows = false;
    if (source.strides != nullptr) {
      overflows = __builtin_mul_overflow(source.strides[dim], source.dtype.lanes, &strides[dim]);
    } else if (dim + 1 == shape.size()) {
      strides[dim] = 1;
    } else {
      overflows = __builtin_mul_overflow(strides[dim + 1], shape[dim + 1], &strides[dim]);
    }
    if (overflows) refuse(errc::invalid_argument, "is too large: the stride of dimension {} overflows", dim);
  }
  return strides;
}

inline Tensor view_of(const DLTensor& source, std::shared_ptr<void> owner, Stream stream) {
  const DType dtype = dtype_from(source.dtype);
  const Device device = device_from(source.device);
  const int lanes = source.dtype.lanes;
  if (lanes == 0) refuse(errc::invalid_argument, "has lanes=0");
  if (source.ndim < 0) refuse(errc::invalid_argument, "has ndim={}", source.ndim);
  const auto ndim = static_cast<std::size_t>(source.ndim);
  if (ndim + (lanes > 1 ? 1 : 0) > Shape::max_dims) {
    refuse(errc::unsupported, "has ndim={} and lanes={}, but a tensor has at most {} dimensions", ndim, lanes,
           Shape::max_dims);
  }
  if (ndim > 0 && source.shape == nullptr) refuse(errc::invalid_argument, "has ndim={}, but its shape is null", ndim);
  const auto base = reinterpret_cast<std::uintptr_t>(source.data);
  if (source.byte_offset > UINTPTR_MAX - base) {
    refuse(errc::invalid_argument, "has byte_offset={}, which leads past the end of memory", source.byte_offset);
  }

  Shape shape = std::span(source.shape, ndim);
  if (lanes > 1) shape.push_back(lanes);
  void* first = base == 0 ? nullptr : reinterpret_cast<void*>(base + source.byte_offset);
  return Tensor::adopt(std::move(owner), first, shape, dtype, strides_from(source, shape), device, stream);
}

/// It points into `tensor`.
inline DLTensor description_of(const Tensor& tensor) {
  const Device device = tensor.device();
  if (device.type == DeviceType::xpu) throw Error(errc::unsupported, "a tensor on an xpu cannot be exported");
  return {.data = tensor.numel() == 0 ? nullptr : const_cast<void*>(tensor.data()),
          .device = {device.type == DeviceType::cuda ? kDLCUDA : kDLCPU, device.index},
          .ndim = tensor.ndim(),
          .dtype = type_from(tensor.dtype()),
          .shape = const_cast<std::int64_t*>(tensor.shape().begin()),
          .strides = const_cast<std::int64_t*>(tensor.strides().begin()),
          .byte_offset = 0};
}

}  // namespace tutti::detail::dlpack
