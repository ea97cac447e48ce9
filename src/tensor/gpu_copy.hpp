#pragma once

#include <tutti/tensor.hpp>

#include <functional>

#include "cuda/gpu.hpp"

namespace tutti {

inline cuda::Queue queue_of(const Tensor& tensor) noexcept {
  return {.device = tensor.device().index, .stream = tensor.stream()};
}

/// Cuts a copy between two tensors of one shape and dtype, which do not overlap, into what CUDA can do with no kernel.
/// That is one part if they differ in one stride at most, and at worst one for each element.
void for_each_copy(const Tensor& to, const Tensor& from, const std::function<void(const cuda::Rows&)>& visit);

/// Copies between tensors on GPUs, of one shape and dtype and with no overlap, in the order of both their streams.
void copy_on_gpu(const Tensor& to, const Tensor& from);

}  // namespace tutti
