#pragma once

#include "backend/gpu_backend.hpp"

namespace tutti::nccl {

/// Gives a call's input and output to NCCL as dense blocks, through scratch memory where they are not.
class DenseOperands {
 public:
  using Copy = std::function<void(const cuda::Rows&)>;
  using Scratch = std::vector<std::shared_ptr<void>>;

  /// Packs the input with `copy`. Memory that is allocated in the order of `queue` goes into `scratch`.
  DenseOperands(const GpuLaunch::Call& call, int rank, cuda::Queue queue, Scratch& scratch, const Copy& copy);

  /// Unpacks the output, after the call.
  void finish(const Copy& copy) const;

  const std::byte* input = nullptr;
  std::byte* output = nullptr;

 private:
  GpuLaunch::Call call_;
  bool is_output_staged_ = false;
};

}  // namespace tutti::nccl
